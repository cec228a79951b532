-- A lock is one string: the format (1); the request that holds it, and until when; the last token; the
-- last request that was released; and the longest waiter, since when it has waited, and when it last asked.
-- ARGV begins with the request and the lease in microseconds.
local LAYOUT, NOBODY, MEMORY_MS = '>Bc8I8I8c8c8I8I8', '\0\0\0\0\0\0\0\0', 60000
local request = ARGV[1]

local format, holder, lapses, token, ended, waiter, since, asked = 1, NOBODY, 0, 0, NOBODY, NOBODY, 0, 0
local stored = redis.call('GET', KEYS[1])
if stored then
  if stored:byte(1) ~= format then
    return redis.error_reply('ERR the lock was written by a later release of cofferdam')
  end
  format, holder, lapses, token, ended, waiter, since, asked = struct.unpack(LAYOUT, stored)
end

local function store(...)
  redis.call('SET', KEYS[1], struct.pack(LAYOUT, format, holder, lapses, token, ended, waiter, since, asked), ...)
end
