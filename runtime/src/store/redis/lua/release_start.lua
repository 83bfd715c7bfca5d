-- The start of the release script: compares the token and deletes, for all the locks that have no
-- queue, in three commands. It comes first, since most calls need nothing more.
--
-- KEYS: n locks, then their n queues (or none).
-- ARGV: for each "<head>", or "<head>:<permits>:<ms to keep the key>:<1 if the caller asks again>".

local count, remaining = #ARGV, {}
do
  local KEYS, ARGV, find, call = KEYS, ARGV, string.find, redis.call
  local queues = #KEYS > count and call('EXISTS', unpack(KEYS, count + 1)) or 0
  local values = queues < count and call('MGET', unpack(KEYS, 1, count)) or {}
  local plain, plain_count = {}, 0
  for i = 1, count do
    local value = values[i]
    if value and find(value, ARGV[i], 1, true) == 1 and (queues == 0 or call('EXISTS', KEYS[count + i]) == 0) then
      plain_count = plain_count + 1
      plain[plain_count] = KEYS[i]
    else
      remaining[#remaining + 1] = i
    end
  end
  if plain_count > 0 then call('DEL', unpack(plain)) end
  if plain_count == count then return 0 end
end
