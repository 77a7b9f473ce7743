-- Returns places and summaries.
local before, most = unpack(args)
local found = {}
local from = before == '' and '+' or '(' .. before
for at, place in ipairs(call('ZREVRANGEBYLEX', prefix .. 'index:questions', from, '-', 'LIMIT', 0, most)) do
  local key = prefix .. 'record:' .. string.sub(place, 17)
  found[at] = { place, with_marks(key, call('HGET', key, 'summary')) }
end
return found
