-- Frees the lock if the request holds it. If the request is still on its way, it will be refused.
-- ARGV goes on with the id of a waiter that gives up.
local held = holder == request or ended == request
if holder == request then
  holder, lapses = NOBODY, 0
end
ended, waiter = request, waiter == ARGV[3] and NOBODY or waiter
if stored then
  store('KEEPTTL')
else
  store('PX', MEMORY_MS)
end
return held and 1 or 0
