-- The queue of waiters beside a key: a linked list in a hash, so that no step reads all of it.
--
-- STATE     -> MessagePack: first, last, length, joined, served, handovers, since, gap_until,
--              gaps_owed, sweep_at. It is read once per script, and written once at the end.
-- <head>    -> MessagePack: tail, permits, expiry, channel, tag, ticket
-- <<head>, ><head> -> the heads of the waiters before and behind it, or ''

local STATE = 'state'

-- A waiter's place lapses unless it keeps asking. Those at the back ask less often.
local FRONT, FRONT_LIFE, BACK_LIFE = 8, 1000, 1500

local queues = {}

-- Without a name, which is while the key's slot migrates, the queue is empty and is not kept.
local function load_queue(name)
  if name and queues[name] then return queues[name] end
  local stored = name and redis.pcall('HGET', name, STATE)
  local queue = {
    first = '', last = '', length = 0, joined = 0, served = 0,
    handovers = 0, since = 0, gap_until = 0, gaps_owed = 0, sweep_at = 0,
  }
  if type(stored) == 'string' then
    queue.first, queue.last, queue.length, queue.joined, queue.served,
    queue.handovers, queue.since, queue.gap_until, queue.gaps_owed, queue.sweep_at = cmsgpack.unpack(stored)
    queue.stored = true
  end
  if name and type(stored) ~= 'table' then queue.name, queues[name] = name, queue end
  return queue
end

-- Most batches have no queue at all, which one command shows.
local any_stored = #KEYS < 4 or nil
local function has_queue(name, count)
  if not name then return false end
  if any_stored == nil then any_stored = redis.call('EXISTS', unpack(KEYS, count + 1)) > 0 end
  if not any_stored and not queues[name] then return false end
  local queue = load_queue(name)
  return queue.stored or queue.changed
end

local function leave(queue, head)
  if queue.length == 0 then return end
  local name = queue.name
  local before = head == queue.first and '' or redis.call('HGET', name, '<' .. head)
  if not before then return end
  local behind = head == queue.last and '' or redis.call('HGET', name, '>' .. head) or ''
  redis.call('HDEL', name, head, '<' .. head, '>' .. head)
  if before == '' then
    queue.first, queue.front = behind, nil
  elseif behind ~= '' then
    redis.call('HSET', name, '>' .. before, behind, '<' .. behind, before)
  end
  if behind == '' then queue.last = before end
  queue.length, queue.changed = queue.first == '' and 0 or math.max(queue.length - 1, 1), true
end

local function first_waiter(queue)
  while queue.length > 0 and not queue.front do
    local tail, permits, expiry, channel, tag, ticket = cmsgpack.unpack(redis.call('HGET', queue.name, queue.first) or '')
    queue.served = ticket or queue.served
    if expiry and expiry > now() then
      queue.front = { head = queue.first, tail = tail, permits = permits, expiry = expiry, channel = channel, tag = tag }
    else
      leave(queue, queue.first)
    end
  end
  return queue.front
end

-- Takes a place, or keeps it. Gives at most how many are ahead, and how long the place lasts.
local function join(queue, head, tail, permits, channel, tag)
  local stored = first_waiter(queue) and redis.call('HGET', queue.name, head)
  local ticket = stored and select(6, cmsgpack.unpack(stored)) or queue.joined + 1
  local ahead = math.min(stored and queue.length - 1 or queue.length, ticket - queue.served)
  if head == queue.first then ahead, queue.front = 0, nil end
  local life = ahead < FRONT and FRONT_LIFE or BACK_LIFE
  local waiter = cmsgpack.pack(tail, permits, now() + life, channel, tag, ticket)
  if stored then
    redis.call('HSET', queue.name, head, waiter)
  elseif queue.length == 0 then
    redis.call('HSET', queue.name, head, waiter)
    queue.first, queue.last, queue.length, queue.joined, queue.served = head, head, 1, ticket, ticket
  else
    redis.call('HSET', queue.name, head, waiter, '<' .. head, queue.last, '>' .. queue.last, head)
    queue.last, queue.length, queue.joined = head, queue.length + 1, ticket
  end
  queue.changed = true
  return ahead, life
end

-- A queue without waiters is kept only for `queue.life` ms, or until the next sweep is due. Errors
-- are ignored: a queue that cannot be written costs fairness, not safety.
local function save_queues()
  for name, queue in pairs(queues) do
    if queue.changed then
      local life = math.max(queue.life or 0, queue.sweep_at > 0 and queue.sweep_at - now() or 0)
      if queue.length > 0 or life > 0 then
        redis.pcall('HSET', name, STATE, cmsgpack.pack(queue.first, queue.last, queue.length, queue.joined,
          queue.served, queue.handovers, queue.since, queue.gap_until, queue.gaps_owed, queue.sweep_at))
        redis.pcall('PEXPIRE', name, life > BACK_LIFE and digits(life) or '1500')
      else
        redis.pcall('DEL', name)
      end
    end
  end
end
