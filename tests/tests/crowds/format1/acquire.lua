-- Acquires where a plain SET NX does not settle it: a taken key, a retry, permits and readers.
--
-- KEYS: n locks, then their n queues (or none).
-- ARGV: the values' common tail, the channel, then for each "<head>:<permits>:<life>:<id>:<flags>".
-- Flags: q, join the queue if the key is taken; r, a record is wanted.

local tail, channel, count = ARGV[1], ARGV[2], #ARGV - 2

local function acquire(key, queue_name, packed, request)
  local head = string.sub(request, 1, HEAD)
  local permits, life, id, flags = string.match(request, ':(%d+):(%d+):(%d+):(%a*)$', HEAD + 1)
  permits, life = tonumber(permits), tonumber(life)
  if permits ~= 1 and not has_queue(queue_name, packed) and look(key, permits) == 'room' then
    return hold(key, head, tail, permits, life)
  end
  local queue = load_queue(queue_name, packed)

  -- Our own token, from an earlier attempt or a handover. Its life starts anew, so the caller may
  -- count from this request, and a WAIT behind it has a write to vouch for.
  if owns(key, head, permits) then
    leave(queue, head)
    return hold(key, head, tail, permits, life)
  end

  serve(key, queue, head)
  local state, detail = look(key, permits, true)
  local first = first_waiter(queue)
  if state == 'room' and not in_gap(queue) and (not first or first[WAITER_HEAD] == head) then
    hold(key, head, tail, permits, life)
    leave(queue, head)
    if queue.handovers > 0 then queue.changed, queue.life = true, life * 10 end
    return serve(key, queue)
  end

  local for_record = string.find(flags, 'r')
  local left = redis.call('PTTL', key)
  if state == 'record' then
    return 'record', for_record and redis.call('GET', key) or ''
  elseif state == 'permits' or state == 'type' then
    return state, detail
  elseif left == -1 then
    return 'eternal'
  elseif state == 'stranger' and for_record then
    return 'stranger'
  end

  if string.find(flags, 'q') then join(queue, head, tail, permits, channel, id) end
  if in_gap(queue) and left < 0 then left = queue.gap_until - now() end
  local woken = state ~= 'stranger' and channel ~= '' and queue_name
  return 'busy', math.max(left, 1), woken and 1 or 0
end

local packed = #KEYS > count and redis.call('MGET', unpack(KEYS, count + 1)) or {}
for i = 1, count do
  attempt(i, acquire, KEYS[i], KEYS[count + i], packed[i], ARGV[i + 2])
end
save_queues()
return reply
