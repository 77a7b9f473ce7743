-- Removes a delegation, and returns false if it has not ended. sweep.lua finds by itself that it no longer counts.
local id, tombstone, age = args[1], args[2], math.min(tonumber(args[3]), 2 ^ 50)
local key = prefix .. 'record:' .. id
local place, ended, bytes = unpack(call('HMGET', key, 'place', 'ended', 'bytes'))
if not place or ended ~= '1' then
  return place and 0 or 1
end
even_if_full()
unindex(key)
call('ZREM', prefix .. 'ended', id)
call('DECRBY', prefix .. 'bytes', bytes or 0)
call('UNLINK', key, prefix .. 'events:' .. id, prefix .. 'notes:' .. id, prefix .. 'watchers:' .. id)
if tombstone ~= '' then
  call('HSET', key, 'record', tombstone, 'tombstone', 1)
  call('PEXPIRE', key, string.format('%d', age))
end
return 1
