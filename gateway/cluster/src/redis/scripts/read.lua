-- Returns the channel's `EPOCH:OFFSET:`, and the events that a query selects, oldest first. In
-- their place it returns nil if they are over `bytes_max`. `since` is empty where there is none.
local meta_ttl, seed = ARGV[1], ARGV[2]
local since, limit, reverse = tonumber(ARGV[3]), tonumber(ARGV[4]), ARGV[5] == '1'
local size, room = tonumber(ARGV[6]), tonumber(ARGV[7])

local epoch, top = position(seed, meta_ttl, ARGV[8])
local head, last = epoch .. ':' .. top .. ':', tonumber(top)
local before_first = last - math.min(redis.call('LLEN', KEYS[2]), size, last)

-- The offsets after `after`, up to `through`.
local after, through
if not reverse then
  after = math.max(before_first, since or 0)
  through = math.min(last, after + limit)
elseif since and since > last + 1 then
  return { head, {} }
else
  through = since and since - 1 or last
  after = math.max(before_first, through - limit)
end

-- A few at a time, so that a reading that is too large stops early.
local records = {}
for first = after + 1, through, 16 do
  local range = redis.call('LRANGE', KEYS[2], first - last - 1, math.min(first + 15, through) - last - 1)
  for _, record in ipairs(range) do
    room = room - #record
    if room < 0 then
      return { head, false }
    end
    records[#records + 1] = record
  end
end
return { head, records }
