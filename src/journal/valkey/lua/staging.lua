-- A large value travels in pieces, through a key of its own that expires: staged:NAME. See staging.rs.
local UNCLAIMED, STAGED_FOR = 1048576, 60000

-- Lets a key that holds a copy expire, and lists it in the set `transit`, so that an erasure can find it.
local function in_transit(key)
  call('PEXPIRE', key, STAGED_FOR)
  call('SADD', prefix .. 'transit', key)
  call('PEXPIRE', prefix .. 'transit', STAGED_FOR)
end

local function let_go(key)
  call('UNLINK', key)
  call('SREM', prefix .. 'transit', key)
end

-- The value that an argument names, or the argument itself. No protobuf begins with a zero.
local function unstaged(argument)
  if string.byte(argument) ~= 0 then
    return argument
  end
  local name, size = string.match(argument, '^.(%S+) (%d+)$')
  local value = call('GET', prefix .. 'staged:' .. name)
  if not value or #value ~= tonumber(size) then
    error({ err = 'ERR a large value expired on its way in' })
  end
  return value
end

-- A small value, or else a zero and its size. If that is within `room`, the value is put under `name` to be fetched.
local function staged(value, room, name)
  if #value <= UNCLAIMED then
    return value
  end
  if #value <= tonumber(room) then
    even_if_full()
    call('SET', prefix .. 'staged:' .. name, value)
    in_transit(prefix .. 'staged:' .. name)
  end
  return '\0' .. #value
end

-- The same for a record. It is not even read if there is no room for it.
local function staged_record(key, room, name)
  local size = call('HSTRLEN', key, 'record')
  if size > math.max(UNCLAIMED, tonumber(room)) then
    return '\0' .. size
  end
  return staged(call('HGET', key, 'record') or '', room, name)
end

