-- Walks a stretch of the smallest of the given indexes. Returns the place that it has come to if there may be more, how
-- many it has looked at, and the candidates: those that are in every index, and are not known to lack a term. Each has
-- its place and its summary, and then its record if its terms are yet to be checked.
local STRIDE, STRIDE_BYTES = 512, 1048576
local before, since, most, id_prefix, terms = args[1], args[2], tonumber(args[3]), args[4], args[5]

-- Replicas of format 1 do not write these indexes. adopt.lua fills them in.
local is_adopting = call('EXISTS', prefix .. 'adopt:cursor', prefix .. 'adopt:replicas') > 0
local function is_partial(name)
  return is_adopting and (string.find(name, '^trace_id:') or string.find(name, '^id:'))
end

local indexes, smallest = {}, nil
for at = 6, #args do
  local index = prefix .. 'index:' .. args[at]
  if not is_partial(args[at]) then
    table.insert(indexes, index)
    if not smallest or call('ZCARD', index) < call('ZCARD', smallest) then
      smallest = index
    end
  end
end

local places = call('ZREVRANGEBYLEX', smallest, before == '' and '+' or '(' .. before, '[' .. since, 'LIMIT', 0, STRIDE)
local found, bytes = {}, 0
for at, place in ipairs(places) do
  local key, record = prefix .. 'record:' .. string.sub(place, 17), false
  local matches = string.sub(place, 17, 16 + #id_prefix) == id_prefix
  for _, index in ipairs(indexes) do
    matches = matches and (index == smallest or call('ZSCORE', index, place))
  end
  if matches and terms ~= '' then
    local own = call('HGET', key, 'terms')
    if own then
      for term in string.gmatch(terms, '%S+') do
        matches = matches and string.find(own, term, 1, true)
      end
    else
      record = call('HGET', key, call('HSTRLEN', key, 'record') <= UNCLAIMED and 'record' or 'summary') or ''
    end
    bytes = bytes + #(own or record)
  end
  if matches then
    table.insert(found, { place, with_marks(key, call('HGET', key, 'summary')), record })
  end
  if #found == most or bytes > STRIDE_BYTES or at == STRIDE then
    return { place, at + math.floor(bytes / 4096), found }
  end
end
return { false, #places, found }
