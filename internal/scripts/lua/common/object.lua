-- The count and the state hash, which every kind of object has.
--
-- After those of dedup.lua, a batch has the keys
--   5  the state hash, whose common fields are
--        object  "<oldest format that can share the name> <kind> <name>"
--        stamp   the last stamp, unless the header has a later one
--        phase   the count when last seen: lasting, expiring or absent; or open,
--                for a latch that reached zero
--   6  the broadcast channel. No such key exists, so Redis runs no script while
--      the slot migrates, where one could fail halfway through
-- and the arguments
--   1  the expected value of the object field
--   2  Redisson's channel
--   3  the stream's id
--   4  '1' if the batch is read-only
--#require common/context
--#require common/format_int
--#require common/stamp
--#require common/timeouts
--#require common/publish
--#require common/publish_to_redisson

-- An operation's result is 0 and its values, or an error code and one number.
local NOT_FOUND, DELETED = '1 0', '2 0'
local RETENTION_MS = 600000 -- of side keys, after the count is gone

local isEvictable = flags:find('e')
-- The result of an operation that would grant permits or create an object, if the
-- server allows none.
local growthError = isOutOfMemory and '5 0' or isPolicyRefused and '6 0'

local function bufferField(object, field, value)
  local changes = object.changes
  changes[#changes + 1] = field
  changes[#changes + 1] = value
end

-- Returns the batch's new events, and what it adds to each counter; see history.lua.
local function openHistory(object)
  object.history = object.history or {timeouts = 0, rejections = 0, expirations = 0, revocations = 0}
  return object.history
end

-- Returns the first of n consecutive stamps.
local function allocateStamps(object, n)
  local first = getNextStamp(object.stamp)
  object.stamp = first + n - 1
  return first
end

-- Writes the buffered fields and the history.
local function flushChanges(object)
  if object.history then
    --#include common/history
    storeHistory(object)
  end
  if object.changes[1] then call('HSET', object.stateKey, unpack(object.changes)) end
end
