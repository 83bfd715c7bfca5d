-- What can be at a lock's key, and how a holder is put there and taken away.
-- Every script includes this file.
--
-- `permits` is 1 for a plain lock, which is a string. It is 0 for readers, or the number of
-- permits; then the key is a hash, with that number under MARK and a field for each holder:
-- the head of its value -> "<expiry in ms><rest of its value>".

local HEAD, LOCK, RECORD, MARK = 42, 'fnlock1:L:', 'fnlock1:R:', 'fnlock1'

local function starts(text, start)
  return type(text) == 'string' and string.sub(text, 1, #start) == start
end

-- Lua's own conversion keeps only 14 digits. It is slow, and a batch has the same numbers often.
local formatted = {}
local function digits(number)
  formatted[number] = formatted[number] or string.format('%.0f', number)
  return formatted[number]
end

local micros, millis
local function now()
  if not micros then
    local time = redis.call('TIME')
    micros = time[1] * 1000000 + time[2]
    millis = math.floor(micros / 1000)
  end
  return millis
end

local function expiry_of(hold)
  return tonumber(string.match(hold, '^%d+')) or 0
end

-- A key of another type is simply not ours. Any other error is no answer, and must not read as one.
local function read(...)
  local value = redis.pcall(...)
  if type(value) == 'table' and not string.find(value.err, 'WRONGTYPE') then error(value) end
  return value
end

local function owns(key, head, permits)
  if permits == 1 then
    return starts(read('GET', key), head)
  end
  local hold = read('HGET', key, head)
  return type(hold) == 'string' and expiry_of(hold) > now(), hold
end

-- Drops dead holders from a hash, once per key and script. The hash goes with the last of them.
local swept = {}
local function sweep(key)
  if swept[key] then return end
  swept[key] = true
  local fields, live = redis.call('HGETALL', key), false
  for i = 1, #fields, 2 do
    if fields[i] ~= MARK then
      if expiry_of(fields[i + 1]) > now() then live = true else redis.call('HDEL', key, fields[i]) end
    end
  end
  if not live then redis.call('DEL', key) end
end

-- Says whether a caller with `permits` fits: 'room', 'full', 'stranger' (another library's lock),
-- 'record', 'permits' (held with another number) or 'type'. The second result is the detail.
-- A large hash is swept only if `thorough`, or each of many releases would read all of it.
local function look(key, permits, thorough)
  local kind = redis.call('TYPE', key).ok
  if kind == 'none' then return 'room' end
  if kind == 'string' then
    local start = redis.call('GETRANGE', key, 0, #LOCK - 1)
    if start == RECORD then return 'record' end
    if start ~= LOCK then return 'stranger' end
    if permits > 1 then return 'permits', 1 end
    return 'full'
  end
  local in_use = kind == 'hash' and tonumber(redis.call('HGET', key, MARK))
  if not in_use then return 'type', kind end
  local holders = redis.call('HLEN', key) - 1
  local fits = in_use == permits and (permits == 0 or holders < permits)
  -- Readers always fit, so without the second test their dead would pile up.
  if not swept[key] and (thorough or holders <= 32) and (not fits or holders % 1024 == 1023) then
    sweep(key)
    return look(key, permits)
  end
  if fits then return 'room' end
  if in_use ~= permits and in_use > 0 and permits > 0 then return 'permits', in_use end
  return 'full'
end

-- Makes `head` a holder for `life` ms. The caller has found room, or found that it is one already.
local function hold(key, head, tail, permits, life)
  if permits == 1 then
    redis.call('SET', key, head .. tail, 'PX', digits(life))
    return
  end
  local is_new = redis.call('HSET', key, MARK, digits(permits), head, digits(now() + life) .. tail) == 2
  if is_new or redis.call('PTTL', key) < life then redis.call('PEXPIRE', key, digits(life)) end
end

-- Sets the life of a hold that `owns` has just found, along with `found`.
local function prolong(key, head, permits, found, life)
  if permits == 1 then
    redis.call('PEXPIRE', key, digits(life))
    return
  end
  -- A full server lets a script write once it has run a command that needs no memory.
  redis.call('HDEL', key, '')
  hold(key, head, string.match(found, ':.*'), permits, life)
end

local function drop(key, head, permits)
  if permits == 1 or redis.call('HLEN', key) <= 2 then
    redis.call('DEL', key)
  else
    redis.call('HDEL', key, head)
  end
end

-- The reply lists only the operations that have more to say than "done": {number, word, ...}.
-- A script is not rolled back, so one operation's error must not hide the others' answers.
local reply = {}
local function attempt(number, operation, ...)
  local ok, word, a, b = pcall(operation, ...)
  if not ok then
    word, a = 'error', type(word) == 'table' and word.err or tostring(word)
  end
  if word then reply[#reply + 1] = { number, word, a, b } end
end
