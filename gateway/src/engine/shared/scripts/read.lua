-- Returns the channel's `EPOCH:OFFSET:`, and its events after an offset, or its newest so many.
local meta_ttl, seed, after, newest = unpack(ARGV)

local epoch, top = position(seed, meta_ttl)
local count = math.min(tonumber(top) - tonumber(after), tonumber(newest))
return { epoch .. ':' .. top .. ':', count > 0 and redis.call('LRANGE', KEYS[2], -count, -1) or {} }
