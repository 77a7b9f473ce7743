return call('SMEMBERS', prefix .. 'held:' .. replica)
