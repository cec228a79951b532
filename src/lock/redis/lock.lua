-- A lock is one string: the format (1); the request that holds it, and until when; the last token; the
-- last request that was released; and the longest waiter, since when it has waited, and when it last asked.
-- ARGV begins with the request and the lease in microseconds.
local LAYOUT, NOBODY, MEMORY = '>Bc8I8I8c8c8I8I8', string.rep('\0', 8), 60000000
local request, lease = ARGV[1], tonumber(ARGV[2])

local holder, lapses, token, ended, waiter, since, asked = NOBODY, 0, 0, NOBODY, NOBODY, 0, 0
local stored = redis.call('GET', KEYS[1])
if stored then
  if stored:byte(1) ~= 1 then
    return redis.error_reply('ERR the lock was written by a later release of cofferdam')
  end
  holder, lapses, token, ended, waiter, since, asked = select(2, struct.unpack(LAYOUT, stored))
end
if lapses <= now then
  holder = NOBODY
end

-- The key goes once the clock is well past its token. From then on, the clock alone gives a higher one.
local function save()
  local state = struct.pack(LAYOUT, 1, holder, lapses, token, ended, waiter, since, asked)
  redis.call('SET', KEYS[1], state, 'PX', digits((math.max(now, lapses, token) - now + MEMORY) / 1000))
end
