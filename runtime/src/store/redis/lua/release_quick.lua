-- Compares the token and deletes, for locks that nobody has waited for, in two commands. Any other
-- is left for release.lua, which looks at its queue.
--
-- KEYS: n locks. ARGV: the head of each.

local KEYS, ARGV, find, byte, call = KEYS, ARGV, string.find, string.byte, redis.call
local keys, values, left = KEYS, call('MGET', unpack(KEYS))
for i = #KEYS, 1, -1 do
  local value = values[i]
  if not value or find(value, ARGV[i], 1, true) ~= 1 or byte(value, -1) == 10 then
    if not left then left, keys = {}, { unpack(KEYS) } end
    left[#left + 1] = { i, 'left' }
    table.remove(keys, i)
  end
end
if keys[1] then call('DEL', unpack(keys)) end
return left or 0
