-- The start of the other scripts. KEYS[1] is the channel's position, and KEYS[2] its events.

-- Returns the epoch and the top offset, and keeps them for another `ttl` milliseconds.
--
-- After a restart or a failover Redis may have forgotten its last writes, and would give their
-- offsets out again. So the epoch depends on the id of the server's replication history too, which
-- changes on those occasions, and when a server gains its first replica or has long had none.
-- `generation` is empty until all epochs are renewed at once.
local function position(fresh_seed, ttl, generation)
  local seed, top = unpack(redis.call('HMGET', KEYS[1], 'seed', 'top'))
  if not seed then
    seed, top = fresh_seed, '0'
    redis.call('DEL', KEYS[2])
    redis.call('HSET', KEYS[1], 'seed', seed, 'top', top)
  end
  redis.call('PEXPIRE', KEYS[1], ttl)
  local lineage = string.match(redis.call('INFO', 'replication'), 'master_replid:(%x+)')
  -- The first digit keeps it from being zero, which is no stream's epoch.
  return '1' .. string.sub(redis.sha1hex(seed .. lineage .. generation), 1, 7), top
end
