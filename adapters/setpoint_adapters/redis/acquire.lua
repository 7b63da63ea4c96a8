#!lua flags=allow-oom
-- KEYS: head, snapshots, summaries. ARGV: token.
local head, snapshots = KEYS[1], KEYS[2]

-- If one key was evicted or deleted, the rest would pass for a whole state. With none, the worker recovers.
if redis.call('HLEN', snapshots) ~= tonumber(redis.call('HGET', head, 'owners') or 0) then
    redis.call('UNLINK', unpack(KEYS))
end
redis.call('HSET', head, 'fence', ARGV[1])
return 1
