-- Loading and storing what object.lua describes.
--#require common/object

-- Reads into object the keys from KEYS[k], the arguments from ARGV[a] and the count.
-- Returns the state's fields, with the requested ones from index 4; or nil and a
-- reason to refuse.
local function loadObject(object, k, a, countText, ...)
  object.countKey, object.headerKey, object.leasesKey = KEYS[k], KEYS[k + 1], KEYS[k + 3]
  object.stateKey, object.broadcastChannel = KEYS[k + 4], KEYS[k + 5]
  object.identity, object.redissonChannel, object.streamId = ARGV[a], ARGV[a + 1], ARGV[a + 2]
  object.isReadOnly, object.changes = ARGV[a + 3] == '1', {}

  local fields = call('HMGET', object.stateKey, 'object', 'stamp', 'phase', ...)
  local ttl = call('PTTL', object.countKey)
  if not countText and ttl ~= -2 then return nil, 'type' end
  if fields[1] ~= object.identity then
    --#include common/identity
    local reason = checkIdentity(object, fields, countText)
    if reason then return nil, reason end
    object.replacesAnother, fields = fields[1], {}
  end
  if countText then
    local count = countText:find('^%-?%d+$') and countText + 0
    if not count or count >= 2 ^ 53 or count <= -2 ^ 53 then return nil, 'value' end
    object.count, object.loadedCount = count, count
  end
  object.ttl = countText and ttl or -1
  object.stamp, object.phase = (fields[2] or 0) + 0, fields[3]
  return fields
end

-- Writes the buffered fields. If object.phase is unset, the hash starts empty.
local function saveObject(object, phase)
  if not object.phase then
    call('UNLINK', object.stateKey)
    if object.replacesAnother then call('UNLINK', object.headerKey) end
    bufferField(object, 'object', object.identity)
  end
  if phase ~= object.phase then bufferField(object, 'phase', phase) end
  flushChanges(object)
end

-- Has keys expire extraMs after the count does, or after now if it is missing.
local function setKeyExpiry(object, extraMs, ...)
  local expiry = (not object.count or object.ttl >= 0) and formatInt(now + math.max(object.ttl, 0) + extraMs)
  for _, key in ipairs({...}) do
    if expiry then call('PEXPIREAT', key, expiry) else call('PERSIST', key) end
  end
end
