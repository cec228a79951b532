-- Extends each lease that its token still holds.
-- ARGV: the lease in ms, then each key's token.
local lease_ms, done = ARGV[1], {}
for i, key in ipairs(KEYS) do
  done[i] = 0
  if is_held_by(key, ARGV[1 + i]) then
    set_lapse(key, now + lease_ms * 1000)
    redis.call('PEXPIRE', key, lease_ms, 'GT')
    done[i] = 1
  end
end
return done
