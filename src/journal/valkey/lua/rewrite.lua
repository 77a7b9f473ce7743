-- Replaces a delegation's events. An entry of a stream cannot be changed, so a new stream is built beside it, page by
-- page, as draft:NAME, which expires. The record's `revision` counts the rewrites, so that none undoes another.
local verb, id, name, pages, last, value = unpack(args)
local key, events, draft = prefix .. 'record:' .. id, prefix .. 'events:' .. id, prefix .. 'draft:' .. name
local revision, stored_last = unpack(call('HMGET', key, 'revision', 'last'))
revision, stored_last = revision or '0', tonumber(stored_last) or 0
if verb == 'begin' then
  return { revision, stored_last }
end

even_if_full()
local is_whole = call('XLEN', draft) == tonumber(pages)
if verb == 'add' then
  if is_whole then
    call('XADD', draft, last .. '-0', 'events', unstaged(value))
    in_transit(draft)
  end
  return false
elseif verb == 'drop' or not is_whole or revision ~= value or stored_last < tonumber(last) then
  let_go(draft)
  return verb == 'drop' and 1 or 0
end

for _, entry in ipairs(call('XRANGE', events, string.format('%d-0', last + 1), '+')) do
  call('XADD', draft, entry[1], 'events', entry[2][2])
end
call('UNLINK', events)
call('RENAME', draft, events)
call('PERSIST', events)
let_go(draft)
call('HINCRBY', key, 'revision', 1)
return 1
