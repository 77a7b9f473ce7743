-- Names the one writer of a delegation that is this replica's, and returns what is known of it. One that is not wanted
-- is released.
local id, holder = unpack(args)
local key, held = prefix .. 'record:' .. id, 'held:' .. replica
if call('SISMEMBER', prefix .. held, id) == 0 then
  return false
end
even_if_full()
if call('EXISTS', key) == 0 then
  call('SREM', prefix .. held, id)
  return false
end
if not wanted(unpack(args, 3))(id) then
  move(id, held, 'released')
  return false
end
call('HSET', key, 'holder', holder, 'serial', 0)
-- Format 1 has no stamps.
call('HSETNX', key, 'epoch', epoch)
local summary, place, last, bytes, stamp = unpack(call('HMGET', key, 'summary', 'place', 'last', 'bytes', 'epoch'))
local entries = call('XLEN', prefix .. 'events:' .. id)
local size = (tonumber(bytes) or 0) - RECORD_OVERHEAD - #(summary or '') - entries * BATCH_OVERHEAD
local record = with_marks(key, staged_record(key, 0))
return { record, summary or '', place or '', last or 0, math.max(size, 0), stamp ~= epoch and 1 or 0 }
