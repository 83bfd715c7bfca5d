-- Puts a record in place of each lock that is still its run's and that nobody has waited for. Any
-- other is left for record.lua.
--
-- KEYS: n locks. ARGV: as for record.lua.

local KEYS, ARGV, find, byte, try = KEYS, ARGV, string.find, string.byte, redis.pcall
local values, left = redis.call('MGET', unpack(KEYS))
for i = 1, #KEYS do
  local value = values[i]
  if not value or find(value, ARGV[3 * i - 2], 1, true) ~= 1 or byte(value, -1) == 10
    or try('SET', KEYS[i], ARGV[3 * i - 1], 'PX', ARGV[3 * i]).err then
    left = left or {}
    left[#left + 1] = { i, 'left' }
  end
end
return left or 0
