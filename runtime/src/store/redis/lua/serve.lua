-- Who gets a key next: whether it has room, handing it to waiters, and gaps for clients that poll.

-- Drops dead holders from a hash, which goes with the last of them. That reads every holder, so a
-- large hash is swept only when one may have expired, and the larger it is the less often.
local swept = {}
local function sweep(key, holders, queue_name)
  local is_large, queue = holders > 16, load_queue(queue_name)
  if swept[key] or (is_large and queue.sweep_at > now()) then return false end
  swept[key] = true
  local fields, earliest = redis.call('HGETALL', key), math.huge
  for i = 1, #fields, 2 do
    if fields[i] ~= MARK then
      local expiry = expiry_of(fields[i + 1])
      if expiry > now() then earliest = math.min(earliest, expiry) else redis.call('HDEL', key, fields[i]) end
    end
  end
  if earliest == math.huge then
    known_key = nil
    redis.call('DEL', key)
  elseif is_large then
    local pause = math.max(math.min(earliest - now(), holders / 4), holders / 20, 250)
    queue.sweep_at, queue.changed = now() + math.floor(pause), true
  end
  return true
end

-- Says whether a caller with `permits` fits: 'room', 'full', 'stranger' (another library's lock),
-- 'record', 'permits' (held with another number) or 'type'. The second result is the detail.
local function look(key, permits, queue_name)
  local in_use = key == known_key and known_permits
  if not in_use then
    local kind = redis.call('TYPE', key).ok
    if kind == 'none' then return 'room' end
    if kind == 'string' then
      local value = peek(key)
      local start = string.sub(value, 1, #LOCK)
      if start == RECORD then return 'record', value end
      if start ~= LOCK then return 'stranger' end
      if permits > 1 then return 'permits', 1 end
      return 'full', value
    end
    in_use = kind == 'hash' and tonumber(redis.call('HGET', key, MARK))
    if not in_use then return 'type', kind end
    known_key, known_permits, known_life = key, in_use, nil
  end
  local holders = redis.call('HLEN', key) - 1
  local fits = in_use == permits and (permits == 0 or holders < permits)
  -- Readers always fit, so without the second test their dead would pile up.
  if (not fits or holders % 1024 == 1023) and sweep(key, holders, queue_name) then
    return look(key, permits, queue_name)
  end
  if fits then return 'room' end
  if in_use ~= permits and in_use > 0 and permits > 0 then return 'permits', in_use end
  return 'full'
end

-- Sends "+<tag>" (the key is yours), "?<tag>" (ask again) or "" (nothing). False if nobody listens
-- on this node. A waiter without a channel, or one that we may not publish to, finds out when it
-- next asks.
local function tell(waiter, sign)
  return waiter.channel == '' or redis.pcall('PUBLISH', waiter.channel, sign and sign .. waiter.tag or '') ~= 0
end

local function in_gap(queue)
  return queue.gap_until > 0 and queue.gap_until > now()
end

-- Hands the key to the waiters at the front, while it has room, and stops short of `caller`.
local function serve(key, queue, caller, is_free)
  local waiter = not in_gap(queue) and first_waiter(queue)
  while waiter and waiter.head ~= caller do
    local head, permits = waiter.head, waiter.permits
    -- One that was granted during a migration is still queued, and must keep its full life.
    local state = is_free and 'room' or permits ~= 1 and owns(key, head, permits) and 'holds' or look(key, permits, queue.name)
    if state == 'full' or state == 'stranger' then return end
    leave(queue, head)
    if state ~= 'room' then
      tell(waiter, '?')
    elseif tell(waiter) then
      -- A waiter acts on the announcement, so that follows the write and is never taken back.
      hold(key, head, waiter.tail, permits, waiter.expiry - now())
      tell(waiter, '+')
      if permits == 1 then return end
      is_free = false
    end
    waiter = first_waiter(queue)
  end
end

-- A key that goes from hand to hand is never free, and a client that polls with the classic recipe
-- would never get it. So a long run of handovers earns a gap of 2% of its length. Once such a client
-- has been seen, every third handover earns one that lasts until it comes.
local function count_handover(queue)
  if queue.handovers == 0 then queue.since = now() end
  queue.handovers, queue.changed, queue.life = queue.handovers + 1, true, FRONT_LIFE
  local run, gap = now() - queue.since, 0
  if queue.gaps_owed > 0 and queue.handovers >= 3 then
    queue.gaps_owed, gap = queue.gaps_owed - 1, 250
  elseif queue.handovers >= 8 and run >= 100 then
    gap = math.min(math.floor(run / 50), 100)
  end
  if gap > 0 then
    queue.handovers, queue.gap_until = 0, now() + gap
    local waiter = first_waiter(queue)
    if waiter then tell(waiter, '?') end
  end
end

local function note_poller(queue)
  queue.handovers, queue.gap_until, queue.gaps_owed = 0, 0, 3
end
