return call('HGETALL', prefix .. 'notes:' .. args[1])
