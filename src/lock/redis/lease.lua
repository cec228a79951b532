-- What taking and renewing a lock need of the time. A release is quicker without.
local lease = tonumber(ARGV[2])
if lapses <= now then
  holder = NOBODY
end

-- The key goes once the clock is well past its token. From then on, the clock alone gives a higher one.
local function save()
  store('PX', digits((math.max(now, lapses, token) - now) / 1000 + MEMORY_MS))
end
