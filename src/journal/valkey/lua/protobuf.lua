-- Reads a summary, which is the one account of a delegation that replicas of every format write.

-- Returns the number, and where the next thing begins.
local function varint(text, at)
  local value = 0
  for place = 0, 9 do
    local byte = string.byte(text, at + place)
    if not byte then
      return nil
    end
    value = value + byte % 128 * 128 ^ place
    if byte < 128 then
      return value, at + place + 1
    end
  end
end

-- Returns the value of a field, and the field as it is encoded. Nothing, if it is absent or the message is damaged.
local function field(message, tag)
  local at = 1
  while type(message) == 'string' and at <= #message do
    local start, key, value = at, nil, nil
    key, at = varint(message, at)
    local kind = key and key % 8
    if kind == 0 or kind == 2 then
      value, at = varint(message, at)
    elseif kind == 1 or kind == 5 then
      value, at = false, at + (kind == 1 and 8 or 4)
    end
    if value == nil or (kind == 2 and at + value - 1 > #message) then
      return nil
    elseif kind == 2 then
      value, at = string.sub(message, at, at + value - 1), at + value
    end
    if math.floor(key / 8) == tag then
      return value, string.sub(message, start, at - 1)
    end
  end
end

-- The tags of Record, and of Delegation.
local DELEGATION, CALLER, FINGERPRINT = 1, 2, 3
local AGENT, TRACE_ID, DEADLINE_TIME = 2, 6, 10

local function summary_of(id)
  return call('HGET', prefix .. 'record:' .. id, 'summary')
end

