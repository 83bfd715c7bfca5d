-- The releases that release_start.lua has left: each compares the token, deletes, and hands the key
-- to whoever is next.

-- Releases in a row mostly have the same terms.
local terms, permits, keep, successor = '', 1, 0

local function release(key, queue_name, request)
  local head, own_terms = string.sub(request, 1, HEAD), string.sub(request, HEAD + 1)
  if own_terms ~= terms then
    permits, keep, successor = string.match(own_terms, ':(%d+):(%d+):(%d)')
    terms, permits, keep = own_terms, tonumber(permits or 1), tonumber(keep or 0)
  end
  local ours, found = owns(key, head, permits)
  if ours and keep > 0 then return prolong(key, head, permits, found, keep) end

  local is_free = ours and drop(key, head, permits)
  if ours and successor ~= '1' and not has_queue(queue_name, count) then return end
  local queue = load_queue(queue_name)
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

local KEYS, ARGV = KEYS, ARGV
for at = 1, #remaining do
  local i = remaining[at]
  attempt(i, release, KEYS[i], KEYS[count + i], ARGV[i])
end
save_queues()
return reply
