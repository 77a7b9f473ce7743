local key = prefix .. 'record:' .. args[1]
return call('EXISTS', key) == 1 and with_marks(key, staged_record(key, args[2], args[3]))
