-- Releases: compares the token, deletes, and hands the key to whoever is next.
--
-- KEYS: n locks, then their n queues (or none).
-- ARGV: for each "<head>", or "<head>:<permits>:<ms to keep the key>:<1 if the caller asks again>".

local count = #ARGV

local function release(key, queue_name, request)
  local head = string.sub(request, 1, HEAD)
  local permits, keep, successor = string.match(request, ':(%d+):(%d+):(%d)', HEAD + 1)
  permits, keep = tonumber(permits or 1), tonumber(keep or 0)
  local ours, found = owns(key, head, permits)
  if ours and keep > 0 then
    return prolong(key, head, permits, found, keep)
  end

  local queue = load_queue(queue_name)
  leave(queue, head)
  if ours then
    drop(key, head, permits)
    queue.changed, queue.life = true, nil
    if permits == 1 and (successor == '1' or first_waiter(queue)) then count_handover(queue) end
  end
  -- The release stands even if the handover fails; the waiter will ask again.
  pcall(serve, key, queue)
  if not ours then return 'not ours' end
  if in_gap(queue) then return 'gap' end
end

-- Most locks have no queue, and all of those together take two commands.
local values, plain = redis.call('MGET', unpack(KEYS)), {}
for i = 1, count do
  local value, request = values[i], ARGV[i]
  if value and not values[count + i] and string.find(value, request, 1, true) == 1 then
    plain[#plain + 1] = KEYS[i]
  else
    -- In order, since an earlier operation may be on the same key.
    if #plain > 0 then redis.call('DEL', unpack(plain)) end
    plain = {}
    attempt(i, release, KEYS[i], KEYS[count + i], request)
  end
end
if #plain > 0 then redis.call('DEL', unpack(plain)) end
save_queues()
return reply
