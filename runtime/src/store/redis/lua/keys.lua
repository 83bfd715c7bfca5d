-- What can be at a lock's key, and how a holder is put there and taken away.
-- Every script includes this file.
--
-- `permits` is 1 for a plain lock, which is a string. It is 0 for readers, or the number of
-- permits; then the key is a hash, with that number under MARK and a field for each holder:
-- the head of its value -> "<expiry in ms><rest of its value>".

local HEAD, LOCK, RECORD, MARK = 42, 'fnlock1:L:', 'fnlock1:R:', 'fnlock1'

-- Ends a lock that may have waiters, so that no other release has to look for a queue.
local WAITED = '\n'

local function starts(text, start)
  return type(text) == 'string' and string.sub(text, 1, #start) == start
end

-- Lua's own conversion keeps only 14 digits. It is slow, and a batch has the same numbers often.
local formatted = {}
local function digits(number)
  local text = formatted[number] or string.format('%.0f', number)
  formatted[number] = text
  return text
end

local micros, millis
local function now()
  if not micros then
    local time = redis.call('TIME')
    micros = time[1] * 1000000 + time[2]
    millis = (micros - micros % 1000) / 1000
  end
  return millis
end

local function expiry_of(hold)
  return tonumber(string.match(hold, '^%d+')) or 0
end

local function owner_of(lock)
  local space = lock and string.find(lock, ' ', 1, true)
  return space and string.sub(lock, space + 1, string.sub(lock, -1) == WAITED and -2 or -1)
end

-- A key of another type is simply not ours. Any other error is no answer, and must not read as one.
local function read(...)
  local value = redis.pcall(...)
  if type(value) == 'table' and not string.find(value.err, 'WRONGTYPE') then error(value) end
  return value
end

-- The start of a string. It is all of a lock, but a record can be megabytes.
local function peek(key)
  return read('GETRANGE', key, '0', '1023')
end

-- The second result is what is stored for `head`.
local function owns(key, head, permits)
  if permits == 1 then
    local value = peek(key)
    return starts(value, head), value
  end
  local hold = read('HGET', key, head)
  return type(hold) == 'string' and expiry_of(hold) > now(), hold
end

-- So that a batch on one hash asks once: the last that was looked at, its `permits`, and a life
-- that it has at least. Whoever deletes a hash forgets it.
local known_key, known_permits, known_life

-- Makes `head` a holder for `life` ms. The caller has found room, or found that it is one already.
local function hold(key, head, tail, permits, life)
  if permits == 1 then
    redis.call('SET', key, head .. tail .. WAITED, 'PX', digits(life))
    return
  end
  local is_new = redis.call('HSET', key, MARK, digits(permits), head, digits(now() + life) .. tail) == 2
  if key == known_key and life == known_life then return end
  if is_new or redis.call('PTTL', key) < life then redis.call('PEXPIRE', key, digits(life)) end
  if key == known_key then known_life = life end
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

-- Says whether that was the last holder.
local function drop(key, head, permits)
  if permits == 1 or redis.call('HLEN', key) <= 2 then
    known_key = nil
    return redis.call('DEL', key)
  end
  redis.call('HDEL', key, head)
end

-- The reply lists only the operations that have more to say than "done": {number, word, ...}.
-- A script is not rolled back, so one operation's error must not hide the others' answers.
local reply = {}
local function attempt(number, operation, ...)
  local ok, word, a, b, c, d = pcall(operation, ...)
  if not ok then
    word, a = 'error', type(word) == 'table' and word.err or tostring(word)
  end
  if word then reply[#reply + 1] = { number, word, a, b, c, d } end
end
