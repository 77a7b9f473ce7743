local id, holder, serial, first, last = unpack(args)
local key = prefix .. 'record:' .. id
local stored = call('HMGET', key, 'holder', 'serial', 'last', 'ended')
if stored[1] ~= holder then
  return 'fenced'
end
local stored_last = tonumber(stored[3])
-- A call that timed out can still arrive, after the calls that followed it.
if tonumber(serial) <= tonumber(stored[2]) then
  return 'done'
end
if stored[4] == '1' then
  return tonumber(last) <= stored_last and 'done' or 'fenced'
end
if tonumber(first) > stored_last + 1 then
  return 'gap'
end
write(id, stored_last, unpack(args, 5))
call('HSET', key, 'serial', serial)
wake(id)
return 'done'
