-- A hash of the processes that follow a log: where each is, and when it last said so.
-- ARGV: what to do, the process, a position, and how long a report counts, in microseconds.
local followers, action, member = KEYS[1], ARGV[1], ARGV[2]
local position, patience = tonumber(ARGV[3]), tonumber(ARGV[4])

if action == 'leave' then
  return redis.call('HDEL', followers, member)
end

if action == 'report' then
  -- A new process, or one that was away, is the moment to forget those that died.
  if redis.call('HSET', followers, member, ARGV[3] .. ' ' .. digits(now)) == 0 then
    redis.call('PEXPIRE', followers, 60000)
    return redis.call('HLEN', followers) - 2
  end
  redis.call('HSETNX', followers, 'since', '0 ' .. digits(now))
  redis.call('PEXPIRE', followers, 60000)
end

-- `since` stands for whoever a lost hash held: it is behind everything until they have all reported.
local fields, others, behind = redis.call('HGETALL', followers), 0, 0
for i = 1, #fields, 2 do
  local at, seen = string.match(fields[i + 1], '(%d+) (%d+)')
  if now - seen < patience then
    behind = behind + (tonumber(at) < position and 1 or 0)
    others = others + ((fields[i] ~= member and fields[i] ~= 'since') and 1 or 0)
  elseif fields[i] ~= 'since' then
    redis.call('HDEL', followers, fields[i])
  end
end
if action == 'report' then
  return others
end
return #fields == 0 and 1 or behind
