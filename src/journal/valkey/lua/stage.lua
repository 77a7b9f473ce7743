-- Writes one piece of a large value, reads one, or lets the value go.
local verb, name, at, piece = unpack(args)
local key = prefix .. 'staged:' .. name
if verb == 'put' then
  -- A gap would be filled with zeros.
  if call('STRLEN', key) < tonumber(at) then
    return redis.error_reply('ERR a large value expired on its way in')
  end
  call('SETRANGE', key, at, piece)
  in_transit(key)
elseif verb == 'get' then
  return call('GETRANGE', key, at, at + piece - 1)
else
  let_go(key)
end
return ''
