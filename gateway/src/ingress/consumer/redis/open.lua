-- Makes the group ARGV[1] of the stream KEYS[1] at the id ARGV[2], unless it is there. Returns
-- whether it was missing.
local key, group, id = KEYS[1], ARGV[1], ARGV[2]

local made = redis.pcall('XGROUP', 'CREATE', key, group, id, 'MKSTREAM')
if made.err and not string.find(made.err, 'BUSYGROUP') then
  return made
end

redis.setresp(3)
local stream = redis.call('XINFO', 'STREAM', key).map
local added = stream['entries-added']
-- Redis leaves a new group's count of entries unknown, and trimming could then not be noticed.
if not made.err and (id == '$' or stream.length == 0) then
  redis.call('XGROUP', 'SETID', key, group, '$', 'ENTRIESREAD', added)
end
return made.err and 0 or 1
