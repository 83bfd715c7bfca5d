-- Says what is at each key: {permits, ms left, waiters, {waiter's tail, ...}, value, ...}. Of a
-- record it reads only the head. Changes nothing.
--
-- KEYS: n locks, then their n queues (or none).
-- ARGV: for each, 'q' to name its waiters too, 'l' to pass over a record, or ''.

local count, NAMED_WAITERS = #ARGV, 100

-- The link behind the last waiter is stale, and a lapsed waiter stays until it is at the front.
local function front_of(queue)
  local tails, head = {}, queue.first
  for _ = 1, math.min(queue.length, NAMED_WAITERS) do
    local fields = { redis.call('HGET', queue.name, head), redis.call('HGET', queue.name, '>' .. head) }
    if fields[1] then
      local tail, _, expiry = cmsgpack.unpack(fields[1])
      if expiry > now() then tails[#tails + 1] = tail end
    end
    if head == queue.last or not fields[2] then break end
    head = fields[2]
  end
  return tails
end

local function inspect(key, queue_name, look)
  local start = read('GETRANGE', key, '0', '42')
  local is_record = starts(start, RECORD)
  if is_record and look == 'l' then return end
  local left, queue = redis.call('PTTL', key), load_queue(not is_record and queue_name)
  local found = { 1, left, queue.length, look == 'q' and front_of(queue) or {} }
  if left == -2 then return 'found', found end
  if type(start) == 'string' then
    found[5] = starts(start, LOCK) and peek(key) or start
  else
    local kind = redis.call('TYPE', key).ok
    found[1], found[2] = kind == 'hash' and tonumber(redis.call('HGET', key, MARK)), 0
    if not found[1] then return 'type', kind end
    local fields = redis.call('HGETALL', key)
    for i = 1, #fields, 2 do
      local life = fields[i] == MARK and 0 or expiry_of(fields[i + 1]) - now()
      if life > 0 then
        found[2] = math.max(found[2], life)
        found[#found + 1] = fields[i] .. (string.match(fields[i + 1], ':.*') or '')
      end
    end
  end
  if left == -1 then return 'eternal' end
  return 'found', found
end

for i = 1, count do
  attempt(i, inspect, KEYS[i], KEYS[count + i], ARGV[i])
end
return reply
