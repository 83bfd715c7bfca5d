-- The start of the record script: puts a record in place of each lock that is still its run's and
-- has no queue. It comes first, since most calls need nothing more.
--
-- KEYS: n locks, then their n queues (or none).
-- ARGV: for each, the head of the lock, the record, and its window in ms. A window of 0 only asks
-- whether the record is there, so that a large one is not sent twice.

local count, remaining = #ARGV / 3, {}
do
  local KEYS, ARGV, find, try = KEYS, ARGV, string.find, redis.pcall
  local has_queues = #KEYS > count and redis.call('EXISTS', unpack(KEYS, count + 1)) > 0
  local values = has_queues and {} or redis.call('MGET', unpack(KEYS, 1, count))
  for i = 1, count do
    local value = values[i]
    if not value or find(value, ARGV[3 * i - 2], 1, true) ~= 1 or ARGV[3 * i] == '0'
      or try('SET', KEYS[i], ARGV[3 * i - 1], 'PX', ARGV[3 * i]).err then
      remaining[#remaining + 1] = i
    end
  end
  if #remaining == 0 then return 0 end
end
