-- The releases that release_start.lua has left: each compares the token, deletes, and hands the key
-- to whoever is next.

local function release(key, queue_name, request)
  local head = string.sub(request, 1, HEAD)
  local permits, keep, successor = string.match(request, ':(%d+):(%d+):(%d)', HEAD + 1)
  permits, keep = tonumber(permits or 1), tonumber(keep or 0)
  local ours, found = owns(key, head, permits)
  if ours and keep > 0 then return prolong(key, head, permits, found, keep) end

  local queue = load_queue(queue_name)
  local is_free = ours and drop(key, head, permits)
  leave(queue, head)
  if is_free then
    queue.changed, queue.life, queue.sweep_at = queue.stored or queue.changed, nil, 0
    if permits == 1 and queue.name and (successor == '1' or queue.length > 0) then count_handover(queue) end
  end
  -- The release stands even if the handover fails; the waiter will ask again.
  pcall(serve, key, queue, nil, is_free)
  if not ours then return 'not ours' end
  if in_gap(queue) then return 'gap' end
end

for _, i in ipairs(remaining) do
  attempt(i, release, KEYS[i], KEYS[count + i], ARGV[i])
end
save_queues()
return reply
