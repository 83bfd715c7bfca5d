-- A key's fence counter.

local COUNTER_LIFE = 10000

-- The time in microseconds carries the order when the counter has expired or been lost, so the
-- counter only has to live until the clock is past it.
local function draw_fence(counter, floor)
  now()
  local fence = math.max((tonumber(redis.call('GET', counter)) or 0) + 1, micros, tonumber(floor))
  redis.call('SET', counter, digits(fence), 'PX', digits((fence - micros) / 1000 + COUNTER_LIFE))
  return 'fence', fence
end
