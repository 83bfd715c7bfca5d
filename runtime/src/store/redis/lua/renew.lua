-- Renews leases whose token is still there, and draws fences for them.
--
-- KEYS: n locks and then, only if fences are wanted, their n counters.
-- ARGV: for each "<head>:<permits>:<life>:<lowest fence>".

local count = #ARGV
local COUNTER_LIFE = 10000

local function renew(key, counter, request)
  local head = string.sub(request, 1, HEAD)
  local permits, life, floor = string.match(request, ':(%d+):(%d+):(%d+)', HEAD + 1)
  permits = tonumber(permits)
  local ours, found = owns(key, head, permits)
  if not ours then return 'not ours' end
  prolong(key, head, permits, found, tonumber(life))
  if not counter then return end

  -- The time in microseconds carries the order when the counter has expired or been lost, so the
  -- counter only has to live until the clock is past it.
  now()
  local fence = math.max((tonumber(redis.call('GET', counter)) or 0) + 1, micros, tonumber(floor))
  redis.call('SET', counter, digits(fence), 'PX', digits((fence - micros) / 1000 + COUNTER_LIFE))
  return 'fence', fence
end

for i = 1, count do
  attempt(i, renew, KEYS[i], KEYS[count + i], ARGV[i])
end
return reply
