-- Makes released delegations, and those of replicas whose lease has lapsed, this replica's. Returns how many.
local held, moved = prefix .. 'held:' .. replica, 0
local function take(from)
  for _, id in ipairs(call('SMEMBERS', from)) do
    call('SADD', held, id)
    call('HDEL', prefix .. 'record:' .. id, 'holder')
    moved = moved + 1
  end
  call('DEL', from)
end
renew()
take(prefix .. 'released')
for _, dead in ipairs(call('ZRANGEBYSCORE', prefix .. 'replicas', '-inf', now())) do
  if dead ~= replica then
    take(prefix .. 'held:' .. dead)
    call('ZREM', prefix .. 'replicas', dead)
  end
end
return moved
