-- The start of both release scripts: compares the token and deletes, for all the locks that nobody
-- has waited for, in two commands. It comes first, since most calls need nothing more.
--
-- KEYS: n locks and then, for release.lua, their n queues (or none).
-- ARGV: for each "<head>", or "<head>:<permits>:<ms to keep the key>:<1 if the caller asks again>".

local count, remaining = #ARGV
do
  local KEYS, ARGV, find, byte = KEYS, ARGV, string.find, string.byte
  local values, freed = redis.call('MGET', unpack(KEYS, 1, count)), 0
  for i = 1, count do
    local value = values[i]
    if value and find(value, ARGV[i], 1, true) == 1 and byte(value, -1) ~= 10 then
      freed = freed + 1
      values[freed] = KEYS[i]
    else
      remaining = remaining or {}
      remaining[#remaining + 1] = i
    end
  end
  if freed > 0 then redis.call('DEL', unpack(values, 1, freed)) end
  if not remaining then return 0 end
end
