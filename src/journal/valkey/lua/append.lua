-- Returns a verdict, and the last sequence before the append.
local id, holder, serial, previous, first, outcome_time, last, _, record = unpack(args, 1, 9)
local FIRST_JOB = 14
local key = prefix .. 'record:' .. id
local stored = call('HMGET', key, 'holder', 'serial', 'last', 'ended', 'epoch')
if stored[1] ~= holder then
  return { call('EXISTS', key) == 0 and 'missing' or 'fenced', 0 }
end
local stored_last = tonumber(stored[3]) or 0
-- A call that timed out can still arrive, after the calls that followed it.
if tonumber(serial) <= tonumber(stored[2]) then
  return { 'done', stored_last }
end
if stored[4] == '1' then
  return { tonumber(last) <= stored_last and 'done' or 'fenced', stored_last }
end
local follows = tonumber(previous) == stored_last or (tonumber(previous) < stored_last and tonumber(first) <= stored_last)
if not follows or (stored[5] ~= epoch and record == '') then
  return { 'behind', stored_last }
end
if first == '0' and record == '' and not args[FIRST_JOB] then
  return { 'done', stored_last }
end
args[8], args[9] = unstaged(args[8]), unstaged(record)
-- It comes before any removal, so that a server that is full refuses the append.
call('HSET', key, 'serial', serial)
write(id, stored_last, unpack(args, 7, 13))
for at = FIRST_JOB, #args, 8 do
  put_job(unpack(args, at, at + 7))
end
if outcome_time ~= '' then
  wake_jobs(id, outcome_time)
end
wake(id)
return { 'done', stored_last }
