-- The log is a stream. A record's id is its position: a time in microseconds, which only rises.
-- Each record also carries the floor, and the bytes appended so far.
-- ARGV begins with the caller's highest position and floor, and the log's lifetime in ms.
local log = KEYS[1]
local known_position, known_floor, lifetime_ms = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local MAX_BYTES, RECORD_BYTES = 16 * 1024 * 1024, 64

local function position_of(record)
  return tonumber(string.match(record[1], '^%d+'))
end

local head, floor, total = 0, 0, 0
local last = redis.call('XREVRANGE', log, '+', '-', 'COUNT', 1)[1]
if last then
  head, floor, total = position_of(last), tonumber(last[2][2]), tonumber(last[2][4])
end

local function append(body, clears)
  local position = math.max(now, head + 1, known_position + 1)
  -- A new log knows nothing of earlier invalidations, so it starts by clearing.
  floor = (clears or head == 0) and position or math.max(floor, known_floor)
  head, total = position, total + #body + RECORD_BYTES
  redis.call('XADD', log, digits(head) .. '-0', 'floor', digits(floor), 'total', digits(total), 'body', body)
end

local function keep_bounded()
  if total > MAX_BYTES then
    local first = redis.call('XRANGE', log, '-', '+', 'COUNT', 1)[1]
    if total - first[2][4] > MAX_BYTES then
      redis.call('XTRIM', log, 'MAXLEN', math.ceil(redis.call('XLEN', log) * 0.9))
    end
  end
end

local function keep_alive()
  if redis.call('PTTL', log) < lifetime_ms / 2 then
    redis.call('PEXPIRE', log, ARGV[3])
  end
end
