local id, holder = unpack(args)
local key = prefix .. 'record:' .. id
if call('HGET', key, 'holder') == holder and call('SMOVE', prefix .. 'held:' .. replica, prefix .. 'released', id) == 1 then
  call('HDEL', key, 'holder')
end
