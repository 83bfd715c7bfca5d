-- Says what is at each key: {permits, ms left, waiters, value, ...}. Changes nothing.
--
-- KEYS: n locks, then their n queues (or none).
-- ARGV: one for each lock, unused.

local count = #ARGV

local function inspect(key, queue_name)
  local kind, left = redis.call('TYPE', key).ok, redis.call('PTTL', key)
  local found = { 1, left, load_queue(queue_name).length }
  if kind == 'none' then return 'found', found end
  if kind == 'string' then
    found[4] = redis.call('GETRANGE', key, 0, HEAD)
    if starts(found[4], LOCK) then found[4] = peek(key) end
  else
    found[1] = kind == 'hash' and tonumber(redis.call('HGET', key, MARK))
    if not found[1] then return 'type', kind end
    local fields = redis.call('HGETALL', key)
    for i = 1, #fields, 2 do
      if fields[i] ~= MARK and expiry_of(fields[i + 1]) > now() then
        found[#found + 1] = fields[i] .. string.match(fields[i + 1], ':.*')
      end
    end
  end
  if left == -1 then return 'eternal' end
  return 'found', found
end

for i = 1, count do
  attempt(i, inspect, KEYS[i], KEYS[count + i])
end
return reply
