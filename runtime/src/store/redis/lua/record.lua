-- Puts a record in place of the lock that its run held, or of nothing.
--
-- KEYS: n locks, then their n queues (or none).
-- ARGV: for each, the record and then its window in ms.

local count = #ARGV / 2
local values = redis.call('MGET', unpack(KEYS))
local written = {}

local function record(key, value, queue_name, body, window)
  value = written[key] or value
  local head = string.sub(body, 1, HEAD)
  if starts(value, head) then
    -- Sent again. The write gives a WAIT something to vouch for, and leaves the window as it is.
    redis.call('PEXPIRE', key, digits(math.max(redis.call('PTTL', key), 1)))
    return
  end
  if value then
    if not starts(value, LOCK .. string.sub(head, #RECORD + 1)) then return 'not ours' end
  elseif redis.call('EXISTS', key) == 1 then
    return 'not ours'
  end
  if redis.pcall('SET', key, body, 'PX', window).err then
    -- The server is full, but an effect without its record would be repeated. A script may write
    -- once it has run a command that needs no memory, and new runs are refused meanwhile.
    redis.call('PEXPIRE', key, digits(math.max(redis.call('PTTL', key), 1000)))
    redis.call('SET', key, body, 'PX', window)
  end
  written[key] = head
  if queue_name then
    local queue = load_queue(queue_name)
    queue.changed = true
    pcall(serve, key, queue)
  end
end

for i = 1, count do
  local queue_name = values[count + i] and KEYS[count + i]
  attempt(i, record, KEYS[i], values[i], queue_name, ARGV[2 * i - 1], ARGV[2 * i])
end
save_queues()
return reply
