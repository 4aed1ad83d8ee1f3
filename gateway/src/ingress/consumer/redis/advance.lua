-- Makes up to ARGV[3] new entries of the stream KEYS[1] pending for the group ARGV[1], as the member
-- ARGV[2]. Returns how many entries the stream has ever had, and the last id that the group had read.
--
-- If more entries have left the stream than the group has read, it reads none, and returns that
-- number in the place of a zero. Reading would hide the loss.
local key, name, member, count = KEYS[1], ARGV[1], ARGV[2], ARGV[3]

redis.setresp(3)
local stream = redis.call('XINFO', 'STREAM', key).map
local added = stream['entries-added']
for _, found in ipairs(redis.call('XINFO', 'GROUPS', key)) do
  local group = found.map
  if group.name == name then
    local gone, read = added - stream.length, group['entries-read']
    local last_read = group['last-delivered-id']
    if read and gone > read and last_read ~= stream['last-generated-id'] then
      return { added, last_read, gone }
    end
    if count ~= '0' then
      redis.call('XREADGROUP', 'GROUP', name, member, 'COUNT', count, 'STREAMS', key, '>')
    end
    return { added, last_read, 0 }
  end
end
return redis.error_reply('NOGROUP the consumer group is gone')
