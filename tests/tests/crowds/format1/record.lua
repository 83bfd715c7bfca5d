-- Puts a record in place of the lock that its run held, or of nothing.
--
-- KEYS: n locks, then their n queues (or none).
-- ARGV: for each, the head of the lock, the record, and its window in ms.

local count = #ARGV / 3
local values = redis.call('MGET', unpack(KEYS))
local written = {}

local function record(key, queue_name, packed, value, head, body, window)
  value = written[key] or value
  if not value then
    if redis.call('EXISTS', key) == 1 then return 'not ours' end
  elseif not starts(value, head) then
    if not starts(value, string.sub(body, 1, HEAD)) then return 'not ours' end
    -- Sent again. The write gives a WAIT something to vouch for, and leaves the window as it is.
    redis.call('PEXPIRE', key, digits(math.max(redis.call('PTTL', key), 1)))
    return
  end
  if redis.pcall('SET', key, body, 'PX', window).err then
    -- The server is full, but an effect without its record would be repeated. A script may write
    -- once it has run a command that needs no memory, and new runs are refused meanwhile.
    redis.call('PEXPIRE', key, digits(math.max(redis.call('PTTL', key), 1000)))
    redis.call('SET', key, body, 'PX', window)
  end
  written[key] = body
  if packed then
    local queue = load_queue(queue_name, packed)
    queue.changed = true
    pcall(serve, key, queue)
  end
end

for i = 1, count do
  local queue = count + i
  attempt(i, record, KEYS[i], KEYS[queue], values[queue], values[i], ARGV[3 * i - 2], ARGV[3 * i - 1], ARGV[3 * i])
end
save_queues()
return reply
