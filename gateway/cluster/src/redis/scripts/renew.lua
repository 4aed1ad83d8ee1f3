-- Gives a channel a new epoch, and keeps its events and its offset.
local meta_ttl, seed = ARGV[1], ARGV[2]

position(seed, meta_ttl, '')
redis.call('HSET', KEYS[1], 'seed', seed)
