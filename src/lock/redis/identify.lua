local info = redis.call('INFO', 'server')
return { info:match('run_id:(%x+)'), info:match('uptime_in_seconds:(%d+)') }
