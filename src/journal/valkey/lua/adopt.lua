-- Replicas of format 1 keep webhooks as notes, with no job, and deliver them while they live. So when the store is
-- first used in format 2, and whenever such a replica has gone, every delegation with a webhook is given a job. Every
-- delegation is also put in the indexes that format 1 lacks. Returns whether there is more to do. The keys are:
--   adopt:replicas   set: the replicas of format 1 that have been seen alive
--   adopt:cursor     the place in the listing that the walk has reached; absent if there is no walk
local STRIDE = 512
local seen, cursor = prefix .. 'adopt:replicas', prefix .. 'adopt:cursor'
local is_live = {}
for _, name in ipairs(live_replicas()) do
  if is_format_1(name) then
    is_live[name] = true
    call('SADD', seen, name)
  end
end
for _, name in ipairs(call('SMEMBERS', seen)) do
  if not is_live[name] then
    call('SET', cursor, '')
    call('SREM', seen, name)
  end
end

local function add_to_index(id, place, kind, value)
  local key, name = prefix .. 'record:' .. id, kind .. ':' .. tostring(value)
  local indexes = call('HGET', key, 'indexes')
  if indexes and string.find(name, ':%x+$') and not string.find(indexes, name, 1, true) then
    call('HSET', key, 'indexes', indexes .. ' ' .. name)
    call('ZADD', prefix .. 'index:' .. name, 0, place)
  end
end

local before = call('GET', cursor)
if not before then
  return 0
end
local clock = call('TIME')
local time = clock[1] .. string.format('%06d', clock[2])
local places = call('ZREVRANGEBYLEX', prefix .. 'index:all', before == '' and '+' or '(' .. before, '-', 'LIMIT', 0, STRIDE)
for _, place in ipairs(places) do
  local id = string.sub(place, 17)
  add_to_index(id, place, 'id', #id >= 8 and string.sub(id, 1, 8))
  add_to_index(id, place, 'trace_id', (field(field(summary_of(id), DELEGATION), TRACE_ID)))
  for _, name in ipairs(call('HKEYS', prefix .. 'notes:' .. id)) do
    if string.find(name, 'a2a/push/', 1, true) == 1 then
      local agent = field(field(summary_of(id), DELEGATION), AGENT)
      -- This is `Job::webhooks`.
      put_job('webhooks/' .. id, id, tostring(agent or ''), WEBHOOKS, time, time, time, '')
      break
    end
  end
end
if places[STRIDE] then
  call('SET', cursor, places[STRIDE])
  return 1
end
call('DEL', cursor)
return 0
