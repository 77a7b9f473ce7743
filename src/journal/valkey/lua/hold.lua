-- Names the one writer of a delegation that is this replica's, and returns its record.
local id, holder = unpack(args)
local key, held = prefix .. 'record:' .. id, prefix .. 'held:' .. replica
if call('EXISTS', key) == 0 then
  call('SREM', held, id)
end
if call('SISMEMBER', held, id) == 0 then
  return false
end
call('HSET', key, 'holder', holder, 'serial', 0)
return call('HGET', key, 'record')
