-- The layout is in entry.rs. Offsets count from 0 in Redis's commands, and from 1 in Lua.
-- They are given as strings, since Redis is slow to format a number.
local LEASE = '>Bc8I8I8'
local NOBODY = string.rep('\0', 8)

-- The lease's token, lapse and stamp, and the row's header. Nothing for a missing or foreign key.
local function inspect(key)
  local head = redis.pcall('GETRANGE', key, '0', '61')
  if type(head) == 'string' and #head >= 25 and head:byte(1) == 1 then
    local _, token, lapses, stamp = struct.unpack(LEASE, head)
    return token, lapses, stamp, head:sub(26)
  end
end

-- A lease, given as a function of its token, since the leases of one claim differ only in that.
local function leases_until(lapses, stamp)
  local after_token = struct.pack(LEASE, 1, NOBODY, lapses, stamp):sub(10)
  return function(token)
    return '\1' .. token .. after_token
  end
end

local function is_held_by(key, token)
  return redis.pcall('GETRANGE', key, '0', '8') == '\1' .. token
end

local function set_lapse(key, lapses)
  redis.call('SETRANGE', key, '9', struct.pack('>I8', lapses))
end

-- Whether there is a row whose load began before this position.
local function began_before(header, position)
  return #header == 37 and struct.unpack('>I8', header, 6) < position
end

local function has_expired(header, now)
  return #header == 37 and struct.unpack('>I8', header, 30) <= now
end

local function refused(reply)
  return type(reply) == 'table' and reply.err ~= nil
end

local function release(key, header)
  if header == '' then
    redis.call('DEL', key)
  else
    redis.pcall('SETRANGE', key, 0, struct.pack(LEASE, 1, NOBODY, 0, 0))
  end
end
