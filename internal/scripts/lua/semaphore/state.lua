-- The state of one batch on a semaphore, which modules take as s. A counter is the case
-- without leases. storage.lua lists its fields, and steady_state.lua loads a subset of them.
--
-- State fields
--   terms     "<stamp of the last deletion> <initial> <idle> <1 if there is lease metadata>"
--   recovery  see recovery_field.lua
--   waiting, <stream id>  see queue.lua
--   yield     see redisson_fairness.lua
--   history, e<n>  see history.lua
--#require common/object
--#require semaphore/formats

local NEVER = 922337203685477 -- Redisson's score for a lease without expiry

local function schedulePoll(s, at)
  if not s.pollAt or at < s.pollAt then s.pollAt = at end
end

local function notifyHolders(s, message)
  if s.hasLeases then publish(s.broadcastChannel .. ':holders', message) end
end

-- Returns the header's contention, which replaces previous; see settings.lua.
local function updateContention(s, previous, hasWaiters, isSteady)
  -- Clients that keep released permits for reuse are to return them.
  if hasWaiters and s.held > 0 and previous ~= '2' and previous ~= '3' then publish(s.broadcastChannel .. ':reuse', '') end
  return hasWaiters and (isSteady and '3' or '2') or isSteady and '1' or '0'
end

-- summary is the state field waiting. The queue key has two members for each client.
local function isQueueKeyLost(queueKey, summary)
  return summary and call('ZCARD', queueKey) ~= 2 * summary:match('^%d+')
end
