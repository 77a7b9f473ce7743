-- Begins every script. After the prefix, the keys are:
--   format           the version of this layout
--   replicas         sorted set: replica -> when its lease ends, in milliseconds by the server's clock
--   held:REPLICA     set: the ids that are that replica's to run
--   released         set: the ids that are nobody's
--   ended            sorted set: id -> when it ended
--   bytes            what all delegations take, for retention
--   index:LABEL      sorted set of places (16 hex digits of creation time, then the id), one for each label's value
--   record:ID        hash: record, summary, place, indexes, last, ended, bytes, holder, serial
--   events:ID        stream: one entry for each append, whose id is the sequence of its last event
--   notes:ID         hash
--   watchers:ID      set: the channels to tell of the next append
local FORMAT = '1'
local RECORD_OVERHEAD, BATCH_OVERHEAD = 1024, 16
local prefix, replica, lease = ARGV[1], ARGV[2], tonumber(ARGV[3])
local args = { unpack(ARGV, 4) }
local call = redis.call

local format = call('GET', prefix .. 'format')
if format and format ~= FORMAT then
  return redis.error_reply('BATONFORMAT ' .. format)
end

local function now()
  local time = call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

local function renew()
  local key, time = prefix .. 'replicas', now()
  if not format then
    call('SET', prefix .. 'format', FORMAT)
  end
  -- If every lease has lapsed, this one included, it was the server that was away. The others get time to return.
  if call('ZSCORE', key, replica) and call('ZCOUNT', key, time, '+inf') == 0 then
    for _, other in ipairs(call('ZRANGE', key, 0, -1)) do
      call('ZADD', key, time + lease, other)
    end
  end
  call('ZADD', key, time + lease, replica)
end

local function unindex(key)
  local place, indexes = unpack(call('HMGET', key, 'place', 'indexes'))
  for index in string.gmatch(indexes or '', '%S+') do
    call('ZREM', prefix .. 'index:' .. index, place)
  end
end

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
local function write(id, stored_last, last, events, record, summary, indexes, ended)
  local key = prefix .. 'record:' .. id
  if tonumber(last) > stored_last then
    call('XADD', prefix .. 'events:' .. id, last .. '-0', 'events', events)
    call('HSET', key, 'last', last)
    weigh(key, #events + BATCH_OVERHEAD)
  end
  if record then
    weigh(key, #record + #summary - call('HSTRLEN', key, 'record') - call('HSTRLEN', key, 'summary'))
    unindex(key)
    call('HSET', key, 'record', record, 'summary', summary, 'indexes', indexes, 'ended', ended)
    local place = call('HGET', key, 'place')
    for index in string.gmatch(indexes, '%S+') do
      call('ZADD', prefix .. 'index:' .. index, 0, place)
    end
    if ended == '1' then
      call('SREM', prefix .. 'held:' .. replica, id)
      call('ZADD', prefix .. 'ended', now(), id)
    end
  end
end
