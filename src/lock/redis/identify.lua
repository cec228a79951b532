-- Gives the server's id, its uptime in seconds, and 1 if it evicts keys when it is full.
local info = redis.call('INFO', 'server', 'memory')
local evicts = not info:find('\nmaxmemory:0\r') and not info:find('maxmemory_policy:noeviction')
return { info:match('run_id:(%x+)'), info:match('uptime_in_seconds:(%d+)'), evicts and 1 or 0 }
