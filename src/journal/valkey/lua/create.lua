-- Returns the record that has the id already, if any.
local id, holder, place = unpack(args)
local key = prefix .. 'record:' .. id
if call('EXISTS', key) == 1 then
  -- The same holder means that this very call is being repeated.
  return call('HGET', key, 'holder') ~= holder and with_marks(key, staged_record(key, 0))
end
args[5], args[6] = unstaged(args[5]), unstaged(args[6])
renew()
call('HSET', key, 'place', place, 'holder', holder, 'serial', 0, 'last', 0)
-- A server that evicts keys may have left the events of a record that it forgot.
call('UNLINK', prefix .. 'events:' .. id)
call('SADD', prefix .. 'held:' .. replica, id)
weigh(key, RECORD_OVERHEAD)
write(id, 0, unpack(args, 4))
return false
