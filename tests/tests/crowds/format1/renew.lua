-- Renews leases whose token is still there, and draws fences for them.
--
-- KEYS: n locks and then, only if fences are wanted, their n counters.
-- ARGV: for each "<head>:<permits>:<life>:<lowest fence>".

local count = #ARGV

local function renew(key, counter, request)
  local head = string.sub(request, 1, HEAD)
  local permits, life, floor = string.match(request, ':(%d+):(%d+):(%d+)', HEAD + 1)
  permits = tonumber(permits)
  local ours, found = owns(key, head, permits)
  if not ours then return 'not ours' end
  prolong(key, head, permits, found, tonumber(life))
  if counter then return draw_fence(counter, floor) end
end

for i = 1, count do
  attempt(i, renew, KEYS[i], KEYS[count + i], ARGV[i])
end
return reply
