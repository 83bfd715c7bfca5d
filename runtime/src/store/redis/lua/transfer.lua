-- Moves a hold from one token to another, so that whoever has the old one can no longer touch it.
--
-- KEYS: n locks.
-- ARGV: the values' common tail, then for each "<new head>:<permits>:<life>:<old head>".

local function transfer(key, request)
  local head = string.sub(request, 1, HEAD)
  local permits, life, old_head = string.match(request, '^:(%d+):(%d+):(.*)', HEAD + 1)
  permits, life = tonumber(permits), tonumber(life)
  local was_done, found = owns(key, head, permits)
  if was_done then return prolong(key, head, permits, found, life) end
  local ours, old = owns(key, old_head, permits)
  if not ours then return 'not ours' end
  -- A full server lets a script write once it has run a command that needs no memory.
  if permits == 1 then redis.call('PEXPIRE', key, digits(life)) else redis.call('HDEL', key, old_head) end
  local owner = owner_of(old)
  hold(key, head, owner and ARGV[1] .. ' ' .. owner or ARGV[1], permits, life)
end

for i = 1, #KEYS do
  attempt(i, transfer, KEYS[i], ARGV[i + 1])
end
return reply
