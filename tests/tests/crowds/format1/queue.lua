-- The queue of waiters beside a key. It is read once per script, and written once at the end.
--
-- Stored as MessagePack: {1, handovers, since, gap_until, waiter, ...}, where a waiter is
-- {head, tail, permits, expiry, channel, id}. A waiter's place lapses unless it keeps asking.

local PLACE_LIFE = 1000
local WAITER_HEAD, WAITER_TAIL, WAITER_PERMITS, WAITER_EXPIRY, WAITER_CHANNEL, WAITER_ID = 1, 2, 3, 4, 5, 6

local queues = {}

-- `packed` is what was stored under `name` when the script began.
local function has_queue(name, packed)
  return packed or queues[name]
end

-- Without a name, which is while the key's slot migrates, the queue is empty and is not kept.
local function load_queue(name, packed)
  if name and queues[name] then return queues[name] end
  local queue = { handovers = 0, since = 0, gap_until = 0, waiters = {}, by_head = {}, front = 1 }
  if not name then return queue end
  queues[name] = queue
  if not packed then return queue end
  local stored = cmsgpack.unpack(packed)
  queue.stored, queue.handovers, queue.since, queue.gap_until = true, stored[2], stored[3], stored[4]
  for i = 5, #stored do
    if stored[i][WAITER_EXPIRY] > now() then
      queue.waiters[#queue.waiters + 1] = stored[i]
      queue.by_head[stored[i][WAITER_HEAD]] = stored[i]
    end
  end
  return queue
end

local function first_waiter(queue)
  local waiter = queue.waiters[queue.front]
  while waiter and queue.by_head[waiter[WAITER_HEAD]] ~= waiter do
    queue.front = queue.front + 1
    waiter = queue.waiters[queue.front]
  end
  return waiter
end

local function join(queue, head, tail, permits, channel, id)
  local waiter = queue.by_head[head]
  if not waiter then
    waiter = { head, tail, permits }
    queue.waiters[#queue.waiters + 1] = waiter
    queue.by_head[head] = waiter
  end
  waiter[WAITER_TAIL], waiter[WAITER_EXPIRY] = tail, now() + PLACE_LIFE
  waiter[WAITER_CHANNEL], waiter[WAITER_ID] = channel, id
  queue.changed = true
end

local function leave(queue, head)
  if queue.by_head[head] then
    queue.by_head[head] = nil
    queue.changed = true
  end
end

-- Sends "+<id>" (the key is yours), "?<id>" (ask again) or "" (nothing). False if nobody listens
-- on this node. A waiter without a channel, or one that we may not publish to, finds out when it
-- next asks.
local function tell(waiter, sign)
  local channel, message = waiter[WAITER_CHANNEL], sign and sign .. waiter[WAITER_ID] or ''
  return channel == '' or redis.pcall('PUBLISH', channel, message) ~= 0
end

local function in_gap(queue)
  return queue.gap_until > 0 and queue.gap_until > now()
end

-- Hands the key to the waiters at the front, while it has room, and stops short of `caller`.
local function serve(key, queue, caller)
  local waiter = first_waiter(queue)
  while waiter and waiter[WAITER_HEAD] ~= caller and not in_gap(queue) do
    local head, permits = waiter[WAITER_HEAD], waiter[WAITER_PERMITS]
    -- One that was granted during a migration is still queued, and must keep its full life.
    local state = permits ~= 1 and owns(key, head, permits) and 'holds' or look(key, permits)
    if state == 'full' or state == 'stranger' then return end
    leave(queue, head)
    if state ~= 'room' then
      tell(waiter, '?')
    elseif tell(waiter) then
      -- A waiter acts on the announcement, so that follows the write and is never taken back.
      hold(key, head, waiter[WAITER_TAIL], permits, waiter[WAITER_EXPIRY] - now())
      tell(waiter, '+')
      if permits == 1 then return end
    end
    waiter = first_waiter(queue)
  end
end

-- A key that goes from hand to hand is never free, and a client that polls with the classic
-- recipe would never get it. So a long run of handovers earns a gap of 2% of its length.
local function count_handover(queue)
  if queue.handovers == 0 then queue.since = now() end
  queue.handovers, queue.changed = queue.handovers + 1, true
  queue.life = PLACE_LIFE
  local run = now() - queue.since
  if queue.handovers >= 8 and run >= 100 then
    queue.handovers, queue.gap_until = 0, now() + math.min(math.floor(run / 50), 100)
    local waiter = first_waiter(queue)
    if waiter then tell(waiter, '?') end
  end
end

-- A queue without waiters is kept only while it counts a run, for `queue.life` ms. Errors are
-- ignored: a queue that cannot be written costs fairness, not safety.
local function save_queues()
  for name, queue in pairs(queues) do
    if queue.changed then
      local stored = { 1, queue.handovers, queue.since, queue.gap_until }
      for _, waiter in ipairs(queue.waiters) do
        if queue.by_head[waiter[WAITER_HEAD]] == waiter then stored[#stored + 1] = waiter end
      end
      if #stored > 4 or queue.life then
        redis.pcall('SET', name, cmsgpack.pack(stored), 'PX', digits(math.max(queue.life or 0, PLACE_LIFE)))
      elseif queue.stored then
        redis.pcall('DEL', name)
      end
    end
  end
end
