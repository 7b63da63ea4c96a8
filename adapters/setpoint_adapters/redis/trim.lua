#!lua flags=allow-oom
-- KEYS: head. ARGV: token, number.
local fence, number = unpack(redis.call('HMGET', KEYS[1], 'fence', 'number'))
if fence ~= ARGV[1] or (number or '0') ~= ARGV[2] then return 0 end
redis.call('HDEL', KEYS[1], 'outbox')
return 1
