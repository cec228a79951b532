local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

-- Lua's own conversion keeps only 14 digits.
local function digits(number)
  return string.format('%d', number)
end
