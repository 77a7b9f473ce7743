-- Removes some ended delegations that are over the age, or the oldest while the store is over the size. Returns
-- whether there may be more to remove.
local STRIDE = 64
local oldest_kept, size = now() - tonumber(args[1]), tonumber(args[2])
for _ = 1, STRIDE do
  local id, ended = unpack(call('ZRANGE', prefix .. 'ended', 0, 0, 'WITHSCORES'))
  if not id or (tonumber(ended) >= oldest_kept and tonumber(call('GET', prefix .. 'bytes') or 0) <= size) then
    return 0
  end
  local key = prefix .. 'record:' .. id
  -- A server that is full lets a script write only once it has begun with a removal.
  call('ZREM', prefix .. 'ended', id)
  unindex(key)
  call('DECRBY', prefix .. 'bytes', call('HGET', key, 'bytes') or 0)
  call('UNLINK', key, prefix .. 'events:' .. id, prefix .. 'notes:' .. id, prefix .. 'watchers:' .. id)
end
return 1
