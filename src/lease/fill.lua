-- The fenced fill: stores each entry only if its token still holds the lease.
-- ARGV: for each key its token, a lifetime in ms, and the entry. With no entry, a lifetime of 0 leaves the
-- row that is there, and -1 removes it.
-- Gives 1 if the lease stood, and 0 if it had been revoked.
local done, full = {}, false
for i, key in ipairs(KEYS) do
  local token, lifetime_ms, entry = ARGV[3 * i - 2], ARGV[3 * i - 1], ARGV[3 * i]
  done[i] = is_held_by(key, token) and 1 or 0
  if done[i] == 1 then
    -- After one write, Redis stops checking a script's memory, so a refusal must be remembered.
    if entry ~= '' and not full then
      full = refused(redis.pcall('SET', key, entry, 'PX', lifetime_ms))
    end
    if lifetime_ms == '0' then
      release(key, select(4, inspect(key)))
    elseif entry == '' or full then
      -- The row that is there is outdated, also when Redis has no room for the new one.
      redis.call('DEL', key)
    end
  end
end
return done
