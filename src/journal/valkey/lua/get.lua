return call('HGET', prefix .. 'record:' .. args[1], 'record')
