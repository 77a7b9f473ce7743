-- Returns whether the closing is now the new one, or nothing if there is no such delegation.
local id, expected, new = unpack(args, 1, 3)
local key, open, ended = prefix .. 'record:' .. id, prefix .. 'index:questions', prefix .. 'ended'
local place, closing, indexes, has_ended = unpack(call('HMGET', key, 'place', 'closing', 'indexes', 'ended'))
if not place then
  return false
elseif (closing or '') ~= expected then
  return (closing or '') == new and 1 or 0
end
even_if_full()
if new == '' then
  call('HDEL', key, 'closing')
else
  call('HSET', key, 'closing', new)
end
if new == '' and has_asked(indexes) then
  call('ZADD', open, 0, place)
  call('ZREM', ended, id)
else
  call('ZREM', open, place)
  if has_ended == '1' then
    call('ZADD', ended, 'NX', now(), id)
  end
end
for at = 4, #args, 8 do
  put_job(unpack(args, at, at + 7))
end
return 1
