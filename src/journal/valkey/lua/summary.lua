local key = prefix .. 'record:' .. args[1]
local field = call('HEXISTS', key, 'tombstone') == 1 and 'record' or 'summary'
return call('EXISTS', key) == 1 and with_marks(key, call('HGET', key, field))
