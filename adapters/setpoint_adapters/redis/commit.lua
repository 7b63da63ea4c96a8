#!lua
-- KEYS: head, snapshots, summaries.
-- ARGV: token, number, number - 1, checkpoint, whether there is an outbox, the outbox, the lengths of three lists,
--       and the lists: removed owners; owners and their snapshots; owners and their summaries.
-- Redis undoes nothing, so whatever can fail comes before the first write. The first line makes it refuse the whole
-- script when memory is full. Numbers are compared as text, because Lua's are doubles.
local head, snapshots, summaries = KEYS[1], KEYS[2], KEYS[3]
local fence, number, owners = unpack(redis.call('HMGET', head, 'fence', 'number', 'owners'))

if fence ~= ARGV[1] then return 0 end
if number == ARGV[2] then return 1 end
if (number or '0') ~= ARGV[3] then return 0 end
if redis.call('HLEN', snapshots) ~= tonumber(owners or 0) then return 0 end
redis.call('HLEN', summaries) -- Fails on a key of another type.

local function in_chunks(command, key, first, length) -- `unpack` gives up at 8,000 values.
    local last = first + length - 1
    for start = first, last, 1000 do
        redis.call(command, key, unpack(ARGV, start, math.min(start + 999, last)))
    end
    return last + 1
end

in_chunks('HDEL', summaries, 10, ARGV[7])
local cursor = in_chunks('HDEL', snapshots, 10, ARGV[7])
cursor = in_chunks('HSET', snapshots, cursor, ARGV[8])
in_chunks('HSET', summaries, cursor, ARGV[9])

if ARGV[5] == '1' then
    redis.call('HSET', head, 'outbox', ARGV[6])
else
    redis.call('HDEL', head, 'outbox')
end
redis.call('HSET', head, 'number', ARGV[2], 'checkpoint', ARGV[4], 'owners', redis.call('HLEN', snapshots))
return 1
