-- Puts a record in place of the lock that its run held, or of nothing, and wakes the waiters.
--
-- KEYS: n locks, then their n queues (or none).
-- ARGV: for each, the head of the lock, the record, and its window in ms. A window of 0 only asks
-- whether the record is there, so that a large one is not sent twice.

local function record(key, queue_name, head, body, window)
  local value = peek(key)
  if starts(value, string.sub(body, 1, HEAD)) then
    -- Sent again. The write gives a WAIT something to vouch for, and leaves the window as it is.
    redis.call('PEXPIRE', key, digits(math.max(redis.call('PTTL', key), 1)))
    return
  elseif not starts(value, head) and redis.call('EXISTS', key) == 1 then
    return 'not ours'
  elseif window == '0' then
    return 'absent'
  end
  if redis.pcall('SET', key, body, 'PX', window).err then
    -- The server is full, but an effect without its record would be repeated. A script may write
    -- once it has run a command that needs no memory, and new runs are refused meanwhile.
    redis.call('PEXPIRE', key, digits(math.max(redis.call('PTTL', key), 1000)))
    redis.call('SET', key, body, 'PX', window)
  end
  local queue = load_queue(queue_name)
  queue.changed, queue.gap_until = queue.stored, 0
  pcall(serve, key, queue)
end

local count = #ARGV / 3
for i = 1, count do
  attempt(i, record, KEYS[i], KEYS[count + i], ARGV[3 * i - 2], ARGV[3 * i - 1], ARGV[3 * i])
end
save_queues()
return reply
