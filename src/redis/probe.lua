-- Fails unless the user may run each command that a cache does.
local needed = {
  'EVALSHA a 1 K', 'TIME', 'GET K', 'MGET K', 'GETRANGE K 0 1', 'SET K a', 'SETRANGE K 0 a', 'DEL K',
  'PEXPIRE K 1', 'PTTL K', 'XADD K 1 a a', 'XLEN K', 'XRANGE K - +', 'XREVRANGE K + -', 'XTRIM K MAXLEN 1',
  'XREAD STREAMS K 0', 'HSET K a a', 'HSETNX K a a', 'HDEL K a', 'HLEN K', 'HMGET K a', 'HGETALL K',
}
for _, line in ipairs(needed) do
  local words = {}
  for word in line:gmatch('%S+') do
    words[#words + 1] = word == 'K' and 'cofferdam:probe' or word
  end
  if not redis.acl_check_cmd(unpack(words)) then
    return redis.error_reply('NOPERM ' .. words[1])
  end
end
-- Only a proxy's probe has a key. One node of a Cluster would pass for a proxy with dead shards.
if KEYS[1] and tostring(redis.pcall('INFO', 'cluster')):find('cluster_enabled:1') then
  return redis.error_reply('NOTPROXY cluster')
end
return 1
