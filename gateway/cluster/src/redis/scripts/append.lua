-- Stores and publishes one event. Returns its `EPOCH:OFFSET:`, and 1 unless it was a repeat. KEYS[3]
-- is its receipt.
local subject, body, size, ttl, meta_ttl, seed, receipt_ttl, version, version_epoch = unpack(ARGV)

local first = receipt_ttl ~= '0' and redis.call('GET', KEYS[3])
if first then
  return { first, 0 }
end

local head = '0:0:'
if size ~= '0' then
  local epoch, top = position(seed, meta_ttl, ARGV[10])
  -- Versions come padded to one length, since a Lua number cannot hold every one.
  if version ~= '' then
    local last, last_epoch = unpack(redis.call('HMGET', KEYS[1], 'version', 'version_epoch'))
    if last and version <= last and (version_epoch == '' or version_epoch == last_epoch) then
      return { epoch .. ':' .. top .. ':', 0 }
    end
    redis.call('HSET', KEYS[1], 'version', version, 'version_epoch', version_epoch)
  end
  head = string.format('%s:%d:', epoch, redis.call('HINCRBY', KEYS[1], 'top', 1))
  redis.call('RPUSH', KEYS[2], head .. body)
  redis.call('LTRIM', KEYS[2], '-' .. size, -1)
  redis.call('PEXPIRE', KEYS[2], ttl)
end

redis.call('PUBLISH', subject, head .. body)
if receipt_ttl ~= '0' then
  redis.call('SET', KEYS[3], head, 'PX', receipt_ttl)
end
return { head, 1 }
