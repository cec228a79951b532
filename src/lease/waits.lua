-- Adds tokens to the list of those that wait for a lease, if there is room.
-- ARGV: the tokens, 8 bytes each, and the most that the list may hold.
local all, tokens, seen = ARGV[1] .. (redis.call('GET', KEYS[1]) or ''), {}, {}
for at = 1, #all, 8 do
  local token = all:sub(at, at + 7)
  if not seen[token] and #tokens < tonumber(ARGV[2]) then
    tokens[#tokens + 1], seen[token] = token, true
  end
end
return redis.pcall('SET', KEYS[1], table.concat(tokens), 'PX', 1000).ok and 1 or 0
