-- GCRA over the fleet. `due` is when the tokens handed out so far will have been earned.
-- ARGV: microseconds a token, the burst, how many are wanted, 1 if a future one will do, and the
-- fleet's size as the caller knows it.
-- Gives how many were taken, and the microseconds until the next (or the one taken) is good.
local state = redis.call('HMGET', KEYS[1], 'due', 'live', 'size')
-- Processes that have gone quiet are spending their shares on their own.
local interval = ARGV[1] * (state[3] or ARGV[5]) / math.max(1, state[2] or 1)
local tolerance = math.max(interval, ARGV[1] * ARGV[2])

-- A bucket that was evicted counts as empty, or each eviction would give the fleet another burst.
local ahead = (state[1] or state[3]) and math.max(0, (state[1] or 0) - now) or tolerance
-- A clock that was set back must not stop the fleet until it catches up.
ahead = ahead > tolerance + 60000000 and tolerance or ahead

local taken, wait = math.min(ARGV[3], math.floor((tolerance - ahead) / interval + 1e-6)), 0
if taken < 1 then
  taken, wait = tonumber(ARGV[4]), math.ceil(ahead + interval - tolerance)
end
if taken > 0 then
  redis.call('HSET', KEYS[1], 'due', digits(math.ceil(now + ahead + taken * interval)))
  if not state[1] then
    redis.call('PEXPIRE', KEYS[1], 120000)
  end
end
return { taken, wait }
