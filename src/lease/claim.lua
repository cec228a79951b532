-- Takes each lease, unless another load holds it or the row has changed since the caller looked.
-- ARGV: the lease in ms, the floor, the stamp; then for each key its token and the header seen.
-- Gives 1 if granted, 0 if the caller should look again, and -1 if Redis is full.
local lease_ms, floor, stamp = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local lapses = now + lease_ms * 1000
local lease_of = leases_until(lapses, stamp)

local function claim(key, token, seen)
  local lease = lease_of(token)
  local created = seen == '' and redis.pcall('SET', key, lease, 'PX', lease_ms, 'NX')
  if created and created.ok then
    return 1
  end
  local holder, held_until, held_stamp, header = inspect(key)
  if holder == token then
    return 1
  end
  if (header or '') ~= seen then
    return 0
  end
  if not holder then
    return refused(redis.pcall('SET', key, lease, 'PX', lease_ms)) and -1 or 1
  end
  -- A lease that lapses far ahead is not ours, or dates from before the clock was set back.
  if held_until > now and held_until < lapses + lease_ms * 1000 and held_stamp >= floor then
    return 0
  end
  if refused(redis.pcall('SETRANGE', key, 0, lease)) then
    -- No load can replace it while Redis is full, so a stale row would be read back again and again.
    if has_expired(header, now) then
      redis.call('DEL', key)
    end
    return -1
  end
  redis.call('PEXPIRE', key, lease_ms, 'GT')
  return 1
end

local done = {}
for i, key in ipairs(KEYS) do
  done[i] = claim(key, ARGV[2 + 2 * i], ARGV[3 + 2 * i])
end
return done
