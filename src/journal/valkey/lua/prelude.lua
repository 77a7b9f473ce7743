-- Begins every script. After the prefix, the keys are:
--   format           the oldest format whose replicas may use these keys. Format 2 only adds to format 1, so it is 1.
--   epoch            hash: name, and the server's run_id and replid2 when the epoch began
--   replicas         sorted set: replica -> when its lease ends, in milliseconds by the server's clock; 0 if it has left
--   held:REPLICA     set: the ids that are that replica's to run
--   released         set: the ids that are nobody's
--   ended            sorted set: id -> when it ended. Retention removes nothing else.
--   bytes            what all delegations take. Only format 1 goes by it.
--   index:LABEL      sorted set of places (16 hex digits of creation time, then the id), one for each label's value
--   index:questions  the same, of those with an open question. They are not in `ended`.
--   record:ID        hash: record, summary, place, indexes, last, ended, bytes, holder, serial, epoch, remote_cancel,
--                    closing, terms, revision. That of a tombstone has only record and tombstone, and expires.
--   events:ID        stream: one entry for each append, whose id is the sequence of its last event
--   notes:ID         hash
--   watchers:ID      set: the channels to tell of the next append
-- and those of entries.lua, jobs.lua, staging.lua, rewrite.lua, sweep.lua and adopt.lua. A key or a field can be added
-- with no new format, if a replica that does not know it can leave it alone.
local prefix, replica, lease, epoch = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4]
local args = { unpack(ARGV, 5) }
local call = redis.call
local RECORD_OVERHEAD, BATCH_OVERHEAD = 1024, 16

local format = call('GET', prefix .. 'format')
if format and format ~= '1' and format ~= '2' then
  return redis.error_reply('BATONFORMAT ' .. format)
end
-- Only greet.lua is run with no epoch.
if epoch ~= '' and call('HGET', prefix .. 'epoch', 'name') ~= epoch then
  return redis.error_reply('BATONEPOCH the epoch keeps changing')
end

-- A server that is full lets a script write only once it has begun with a removal.
local function even_if_full()
  call('DEL', prefix .. 'nothing')
end

local function now()
  local time = call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- A replica that has left passes a lease of 0.
local function renew()
  local key, time = prefix .. 'replicas', now()
  if not format then
    call('SET', prefix .. 'format', 1)
  end
  -- If every lease has lapsed, this one included, it was the server that was away. The others get time to return.
  if lease > 0 and call('ZSCORE', key, replica) and call('ZCOUNT', key, time, '+inf') == 0 then
    for _, other in ipairs(call('ZRANGEBYSCORE', key, '(0', '+inf')) do
      call('ZADD', key, time + lease, other)
    end
  end
  call('ZADD', key, lease > 0 and time + lease or 0, replica)
end

local function live_replicas()
  local own = call('ZSCORE', prefix .. 'replicas', replica)
  if own and tonumber(own) <= now() then
    even_if_full()
    renew()
  end
  return call('ZRANGEBYSCORE', prefix .. 'replicas', now() + 1, '+inf')
end

-- Format 1 gave its replicas longer names.
local function is_format_1(name)
  return #name == 32
end

-- Moves a running delegation from one set to another, and fences its holder.
local function move(id, from, to)
  if call('SMOVE', prefix .. from, prefix .. to, id) == 1 then
    call('HDEL', prefix .. 'record:' .. id, 'holder')
  end
end

local function unindex(key)
  local place, indexes = unpack(call('HMGET', key, 'place', 'indexes'))
  for index in string.gmatch(indexes or '', '%S+') do
    call('ZREM', prefix .. 'index:' .. index, place)
  end
end


-- Whether a record with these indexes has put a question in the inbox.
local function has_asked(indexes)
  return string.find(indexes or '', ' questions', 1, true)
end

-- A record or a summary, with what is kept beside it.
local function with_marks(key, record)
  return { record or '', unpack(call('HMGET', key, 'remote_cancel', 'closing')) }
end

