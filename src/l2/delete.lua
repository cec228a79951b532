-- Deletes each entry, and so revokes its lease.
-- ARGV: for each key, 0, or a position: an entry whose load began there or later is spared.
local done = {}
for i, key in ipairs(KEYS) do
  local before, spared = tonumber(ARGV[i]), false
  if before > 0 then
    local token, _, lease_stamp, header = inspect(key)
    spared = token
      and (token == NOBODY or lease_stamp >= before)
      and not began_before(header, before)
  end
  done[i] = spared and 0 or redis.call('DEL', key)
end
return done
