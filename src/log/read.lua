-- Gives Redis's time, the head, the floor, whether the caller's place was found, and what follows it.
-- ARGV goes on with that place, and the most records to give.
local after, limit = tonumber(ARGV[4]), tonumber(ARGV[5])

-- A log that lost its end, or a clear, is brought back up to what the caller has seen.
if head == 0 or head < known_position or floor < known_floor then
  append('', false)
end
keep_alive()

local found, records = after == head, {}
if after > 0 and not found then
  local range = redis.call('XRANGE', log, ARGV[4], '+', 'COUNT', limit + 1)
  found = #range > 0 and position_of(range[1]) == after
  for i = 2, found and #range or 0 do
    records[i - 1] = { position_of(range[i]), range[i][2][6] }
  end
end
return { now, head, floor, found and 1 or 0, records }
