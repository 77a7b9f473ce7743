-- Entries. Their keys are:
--   entry:KEY   the value, which expires
--   entries     sorted set: the keys that are listed. One that has expired stays until a scan meets it.
local verb, listed = args[1], prefix .. 'entries'

local function value_of(key)
  return call('GET', prefix .. 'entry:' .. key)
end

if verb == 'get' then
  local values = {}
  for at = 2, #args do
    values[at - 1] = value_of(args[at])
  end
  return values
elseif verb == 'scan' then
  -- Returns a stretch of the listed keys, each with its value if it still has one.
  local found = {}
  for at, key in ipairs(call('ZRANGEBYLEX', listed, args[2], '(' .. args[3], 'LIMIT', 0, args[4])) do
    found[at] = { key, value_of(key) }
    if not found[at][2] then
      call('ZREM', listed, key)
    end
  end
  return found
end

-- A commit. Each step is its kind, a key, a value, and the milliseconds that the value is kept. Expectations come first.
for at = 2, #args, 4 do
  local kind, key, value, life = args[at], args[at + 1], args[at + 2], args[at + 3]
  if kind == 'expect' then
    if (value_of(key) or '') ~= value then
      return 0
    end
  elseif kind == 'remove' then
    call('DEL', prefix .. 'entry:' .. key)
    call('ZREM', listed, key)
  else
    call('SET', prefix .. 'entry:' .. key, value, 'PX', life)
    if kind == 'list' then
      call('ZADD', listed, 0, key)
    end
  end
end
return 1
