-- Acquires where a plain SET NX does not settle it: a taken key, a retry, permits and readers.
--
-- KEYS: n locks, then their n queues (or none).
-- ARGV: the values' common tail, the channel, then for each
-- "<head>:<permits>:<life>:<tag>:<flags>:<the rest of its tail>".
-- Flags: q, join the queue if the key is taken; r, a record is wanted.

local common_tail, channel, count = ARGV[1], ARGV[2], #ARGV - 2

local function acquire(key, queue_name, request)
  local head = string.sub(request, 1, HEAD)
  local permits, life, tag, flags, rest = string.match(request, '^:(%d+):(%d+):([%d.]+):(%a*):(.*)', HEAD + 1)
  permits, life = tonumber(permits), tonumber(life)
  local tail, state, detail = common_tail .. rest, look(key, permits, queue_name)
  if state == 'room' and not has_queue(queue_name, count) then return hold(key, head, tail, permits, life) end
  local queue = load_queue(queue_name)

  -- Our own token, from an earlier attempt or a handover. Its life starts anew, so the caller may
  -- count from this request, and a WAIT behind it has a write to vouch for.
  if starts(detail, head) or (permits ~= 1 and owns(key, head, permits)) then
    leave(queue, head)
    return hold(key, head, tail, permits, life)
  end

  if state == 'room' and queue.length > 0 then
    serve(key, queue, head)
    state, detail = look(key, permits, queue_name)
  end
  if state == 'room' and not in_gap(queue) and (queue.length == 0 or first_waiter(queue) == nil or queue.first == head) then
    hold(key, head, tail, permits, life)
    leave(queue, head)
    if queue.handovers > 0 or queue.gaps_owed > 0 then queue.changed, queue.life = true, life * 10 end
    return permits ~= 1 and serve(key, queue) or nil
  end

  local for_record = string.find(flags, 'r')
  if state == 'record' then
    return 'record', for_record and detail or ''
  elseif state == 'permits' or state == 'type' then
    return state, detail
  end
  local left = redis.call('PTTL', key)
  if left == -1 then
    return 'eternal'
  elseif state == 'stranger' and for_record then
    return 'stranger'
  end

  local ahead, place = 0, 0
  if queue.name and string.find(flags, 'q') then
    if state == 'stranger' then note_poller(queue) end
    local has_joined, found_ahead, found_place = pcall(join, queue, head, tail, permits, channel, tag)
    if has_joined then ahead, place = found_ahead, found_place end
    if detail and #detail < 1024 and string.sub(detail, -1) ~= WAITED then
      redis.pcall('SET', key, detail .. WAITED, 'KEEPTTL')
    end
  end
  -- In a gap the front keeps looking, so that a client that polls is seen while it holds the key.
  if left < 0 and in_gap(queue) then left = ahead == 0 and 1 or queue.gap_until - now() + FRONT_LIFE end
  -- The place is 0 unless a release would wake the waiter.
  if state == 'stranger' or channel == '' then place = 0 end
  return 'busy', math.max(left, 1), ahead, place, state == 'stranger' and 0 or owner_of(detail)
end

local KEYS, ARGV = KEYS, ARGV
for i = 1, count do
  attempt(i, acquire, KEYS[i], KEYS[count + i], ARGV[i + 2])
end
save_queues()
return reply
