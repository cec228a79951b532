-- Stores a chunk, if there is room. Through a proxy, a plain refusal would fail other clients' commands.
return redis.pcall('SET', KEYS[1], ARGV[1], 'PX', ARGV[2]).ok and 1 or 0
