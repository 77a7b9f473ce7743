-- Removes the copies in transit that the arguments name, and returns the keys of the others.
local left = {}
even_if_full()
for _, key in ipairs(args) do
  let_go(key)
end
for _, key in ipairs(call('SMEMBERS', prefix .. 'transit')) do
  if call('EXISTS', key) == 1 then
    table.insert(left, key)
  else
    let_go(key)
  end
end
return left
