-- Counts the processes that share a budget. Each has a field, `@` and its id, with its last beat.
-- ARGV: the process; the fleet's size as it knows it (0: it is new; -1: it is leaving); the burst
-- in microseconds; and 1 if it has been spending on its own. Gives the fleet's size.
local budget, member, known, burst = KEYS[1], '@' .. ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local QUIET, GONE, RECOUNT = 500000, 60000000, 50000

local changed = 1
if known < 0 then
  redis.call('HDEL', budget, member)
else
  changed = redis.call('HSET', budget, member, digits(now))
end
local state = redis.call('HMGET', budget, 'size', 'counted', 'lost', 'lost_at', 'due')
local lost = state[3] and now - state[4] < GONE and tonumber(state[3]) or 0

-- If Redis has forgotten this process, it has also forgotten those that are cut off, and the tokens.
local forgotten = changed == 1 and known > 0
if forgotten and known > lost then
  lost = known
  redis.call('HSET', budget, 'lost', lost, 'lost_at', digits(now))
elseif known < 0 and lost > 0 then
  lost = lost - 1
  redis.call('HSET', budget, 'lost', lost)
end
if (forgotten or ARGV[4] == '1') and (state[5] or 0) - now < burst then
  redis.call('HSET', budget, 'due', digits(now + burst))
end
if changed == 0 and state[1] and math.abs(now - state[2]) < RECOUNT then
  return tonumber(state[1])
end

local fields, live, size = redis.call('HGETALL', budget), 0, 0
for i = 1, #fields, 2 do
  if fields[i]:byte(1) == 64 then
    local silence = now - fields[i + 1]
    if silence > GONE then
      redis.call('HDEL', budget, fields[i])
    else
      live, size = live + (silence < QUIET and 1 or 0), size + 1
    end
  end
end
size = math.max(size, lost, 1)
redis.call('HSET', budget, 'live', live, 'size', size, 'counted', digits(now))
redis.call('PEXPIRE', budget, 120000)
return size
