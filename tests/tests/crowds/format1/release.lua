-- The releases that release_plain.lua has left: each compares the token, deletes, and hands the key
-- to whoever is next.

local function release(key, queue_name, packed, request)
  local head = string.sub(request, 1, HEAD)
  local permits, keep, successor = string.match(request, ':(%d+):(%d+):(%d)', HEAD + 1)
  permits, keep = tonumber(permits or 1), tonumber(keep or 0)
  local ours, found = owns(key, head, permits)
  if ours and keep > 0 then
    return prolong(key, head, permits, found, keep)
  elseif ours and successor ~= '1' and not has_queue(queue_name, packed) then
    return drop(key, head, permits)
  end

  local queue = load_queue(queue_name, packed)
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

for _, i in ipairs(remaining) do
  attempt(i, release, KEYS[i], KEYS[count + i], values[count + i], ARGV[i])
end
save_queues()
return reply
