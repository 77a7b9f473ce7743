-- Returns the record that has the id already, if any.
local id, holder, place = unpack(args)
local key = prefix .. 'record:' .. id
local other, other_holder = unpack(call('HMGET', key, 'record', 'holder'))
if other then
  -- The same holder means that this very call is being repeated.
  return other_holder ~= holder and other
end
renew()
call('HSET', key, 'place', place, 'holder', holder, 'serial', 0, 'last', 0)
call('SADD', prefix .. 'held:' .. replica, id)
weigh(key, RECORD_OVERHEAD)
write(id, 0, unpack(args, 4))
return false
