-- What create.lua and append.lua share.

local function weigh(key, bytes)
  call('HINCRBY', key, 'bytes', bytes)
  call('INCRBY', prefix .. 'bytes', bytes)
end

local function wake(id)
  for _, channel in ipairs(call('SMEMBERS', prefix .. 'watchers:' .. id)) do
    call('PUBLISH', channel, id)
  end
  call('DEL', prefix .. 'watchers:' .. id)
end

-- Stores the events that are new and the record, if there is one.
local function write(id, stored_last, last, events, record, summary, indexes, ended, terms)
  local key = prefix .. 'record:' .. id
  if tonumber(last) > stored_last then
    call('XADD', prefix .. 'events:' .. id, last .. '-0', 'events', events)
    call('HSET', key, 'last', last)
    weigh(key, #events + BATCH_OVERHEAD)
  end
  if record ~= '' then
    weigh(key, #record + #summary - call('HSTRLEN', key, 'record') - call('HSTRLEN', key, 'summary'))
    unindex(key)
    call('HSET', key, 'record', record, 'summary', summary, 'indexes', indexes, 'ended', ended, 'epoch', epoch)
    local place = call('HGET', key, 'place')
    for index in string.gmatch(indexes, '%S+') do
      call('ZADD', prefix .. 'index:' .. index, 0, place)
    end
    local is_open = has_asked(indexes)
    if is_open and call('HEXISTS', key, 'closing') == 1 then
      call('ZREM', prefix .. 'index:questions', place)
      is_open = false
    end
    if ended == '1' then
      call('HSET', key, 'terms', terms)
      weigh(key, #terms)
      call('SREM', prefix .. 'held:' .. replica, id)
      if not is_open then
        call('ZADD', prefix .. 'ended', now(), id)
      end
    end
  end
end

