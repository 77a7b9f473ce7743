-- Walks a stretch of the smallest of the given indexes. Returns the place to go on from, if there is one, and the
-- places and summaries of the records that are in all of them.
local STRIDE = 512
local before, most = args[1], tonumber(args[2])
local indexes, smallest = {}, nil
for at = 3, #args do
  local index = prefix .. 'index:' .. args[at]
  table.insert(indexes, index)
  if not smallest or call('ZCARD', index) < call('ZCARD', smallest) then
    smallest = index
  end
end
local places = call('ZREVRANGEBYLEX', smallest, before == '' and '+' or '(' .. before, '-', 'LIMIT', 0, STRIDE)
local found = {}
for _, place in ipairs(places) do
  local matches = true
  for _, index in ipairs(indexes) do
    matches = matches and (index == smallest or call('ZSCORE', index, place))
  end
  if matches then
    local key = prefix .. 'record:' .. string.sub(place, 17)
    table.insert(found, { place, with_marks(key, call('HGET', key, 'summary')) })
    if #found == most then
      return { false, found }
    end
  end
end
return { places[STRIDE] or false, found }
