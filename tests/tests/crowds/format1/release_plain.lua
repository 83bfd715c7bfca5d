-- The start of the release script: compares the token and deletes, for all the locks that have no
-- queue, in two commands. It comes first, since most calls need nothing more.
--
-- KEYS: n locks, then their n queues (or none).
-- ARGV: for each "<head>", or "<head>:<permits>:<ms to keep the key>:<1 if the caller asks again>".

local count, remaining, values = #ARGV, {}, redis.call('MGET', unpack(KEYS))
do
  local KEYS, ARGV, find = KEYS, ARGV, string.find
  local plain, plain_count = {}, 0
  for i = 1, count do
    local value = values[i]
    if value and not values[count + i] and find(value, ARGV[i], 1, true) == 1 then
      plain_count = plain_count + 1
      plain[plain_count] = KEYS[i]
    else
      remaining[#remaining + 1] = i
    end
  end
  if plain_count > 0 then redis.call('DEL', unpack(plain)) end
  if plain_count == count then return {} end
end
