-- Adds probes to the list of those that have reached each lease, if there is room.
-- ARGV: the most that a list may hold; then for each key the probes' ids, 8 bytes each.
local most, done = tonumber(ARGV[1]), {}
for i, key in ipairs(KEYS) do
  local all, ids, seen = ARGV[1 + i] .. (redis.call('GET', key) or ''), {}, {}
  for at = 1, #all, 8 do
    local id = all:sub(at, at + 7)
    if not seen[id] and #ids < most then
      ids[#ids + 1], seen[id] = id, true
    end
  end
  done[i] = redis.pcall('SET', key, table.concat(ids), 'PX', 1000).ok and 1 or 0
end
return done
