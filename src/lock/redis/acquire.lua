-- Grants the lock if it is free, unless another process has waited too long to be passed over.
-- ARGV goes on with a token that would suit the caller; its id as a waiter; and since when it has waited, or 0.
-- Gives the token, or 0, and the time.
local proposal, caller, waited_since = tonumber(ARGV[3]), ARGV[4], tonumber(ARGV[5])
local PATIENCE, GONE, MAX_LEAD = 20000, 250000, 100000

if holder == request then
  return { token, now }
elseif ended == request then
  return { 0, now }
end

local is_longest = waited_since > 0 and waited_since < since
local yields = waiter ~= NOBODY and waiter ~= caller and now - asked < GONE and not is_longest
if holder == NOBODY and not (yields and now - since > PATIENCE) then
  holder, lapses = request, now + lease
  token = math.max(token + 1, now, proposal < now + MAX_LEAD and proposal or 0)
  waiter = waiter == caller and NOBODY or waiter
  save()
  return { token, now }
end
if waited_since > 0 and not yields then
  waiter, since, asked = caller, waited_since, now
  save()
end
return { 0, now }
