-- Extends the lock if the request holds it, and makes sure that the next token is above the holder's.
-- ARGV goes on with that token, and 1 if a majority elsewhere vouches for the holder.
local holds = holder == request or (holder == NOBODY and ended ~= request and ARGV[4] == '1')
if holds then
  holder, lapses = request, now + lease
end
token = math.max(token, tonumber(ARGV[3]))
save()
return holds and 1 or 0
