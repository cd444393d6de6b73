-- The script for any batch on a semaphore.
--
-- After those of object.lua, a batch has the keys
--   7  the queue
--   8  the lease metadata
--   9  the scheduler's hash
--   10 the schedule
-- and the arguments
--   5  the owner, which starts this client's permit ids; '' for a counter
--   6  '1' if the client is subscribed to its channel
--   7  the stamp of the last reply that the client knows; 0 for none
--   8  the settings of that reply
--   9  the client's wait list; '' if it has no waiters
--   10 its session in the scheduler and that session's revision; '' for none
--   then operations: the name, the number of arguments, and the arguments
--
-- The reply has
--   each operation's result
--   in how many ms to poll; -1 for no need
--   1 if the count and any list of resources exist, or may yet be restored
--   1 and the queue's status, if the sender has or had waiters; otherwise 0:
--     the last deletion, the clients ahead, 1 if the sender was bypassed, and the
--     number of groups granted, each as id, waiters and first token
--   or 2, if its waiters belong in the schedule, and the same with its session and revision
--   if resources were granted, 'r' and the number of leases, each as its token and its resources
--   the stamp and the settings, if the header is stored
--#require common/preflight
--#require semaphore/state

-- Lua searches a function's locals each time a closure captures one, so the modules
-- that use those above are declared in a function of their own.
return (function()
--#require semaphore/operations
--#require semaphore/redisson_waiters
--#require semaphore/steady_state

local function updateYield(s, mayYield)
  --#include semaphore/redisson_fairness
  updateTimeSlice(s, mayYield, isRedissonWaiting)
end

-- Returns the state, or nil and a reason to refuse.
local loadWholeState -- declared at most once in a script call
local function loadState(k, a, last, countText, header)
  local steadyState = loadSteadyState(k, a, last, countText, header)
  if steadyState then return steadyState end
  if not loadWholeState then
    --#include semaphore/storage
    loadWholeState = loadSemaphore
  end
  return loadWholeState(k, a, countText, header)
end

local function prepareBatch(s, isPoll)
  s.isBypassed = s.count == 0 and s.ownEntry and s.ownEntry:sub(1, 1) == '1'
  if s.scheduler then s.scheduler.cleanUp() end
  if s.yield and getActiveQueue(s) then updateYield(s, false) end
  -- Leases are reclaimed when that matters, and every few seconds so that none accumulate.
  if isPoll or nowMicros - nowMicros % 4000000 > s.stamp then reclaimExpired(s, 0) end
end

-- Serves the queue, unless it yields to Redisson, and publishes what is left.
local function dispatchPermits(s)
  local q = getActiveQueue(s)
  local hasIncreased = s.count and s.count > 0 and s.count > (s.loadedCount or 0)
  local isOffered = not q or (q.otherClients or 0) + q.waiters == 0
  if not isOffered then
    local isShared = hasIncreased and isRedissonWaiting(s)
    if isShared or s.yieldEndsAt > 0 then updateYield(s, isShared) end
    if s.yieldEndsAt > 0 then
      isOffered = true
      schedulePoll(s, s.yieldEndsAt)
    else
      isOffered = q.grant() > 0 and isShared or mayMissRedisson()
    end
  end
  q = getActiveQueue(s)
  local isEmptied = (s.queueSummary or s.scheduler and s.scheduler.hadWaiters) and (not q or (q.otherClients or 0) + q.waiters == 0)
  if (hasIncreased and isOffered or isEmptied) and s.count and s.count > 0 then
    publishToRedisson(s.redissonChannel, s.headerKey, formatInt(s.count))
  end
end

local function storeBatch(s)
  local hasScheduledWaiters = s.scheduler and s.scheduler.store()
  return s.store(s, s.queue and s.queue.store() or hasScheduledWaiters)
end

local function formatQueueStatus(s, q, t)
  local isInQueue = q and q.isSenderInvolved
  if t and (t.isSenderInvolved or isInQueue and t.hadWaiters) then
    local status = {format('2 %d 0 0 %d', s.deletedAt, #t.grants + (q and q.grantCount or 0)) .. (q and q.grants or '')}
    for i, grant in ipairs(t.grants) do status[i + 1] = format('%s %d %d', grant.id, grant.waiters, grant.token) end
    return table.concat(status, ' ') .. (t.ownSession and format(' %s %d', t.ownSession.id, t.ownSession.revision) or ' 0 0')
  end
  if not isInQueue then return '0' end

  local clientsAhead = q.otherClients
  -- Counting them matters only where the head of the queue competes with other requests.
  if q.waiters > 0 and (s.yield or s.isBypassed) then
    clientsAhead = call('ZCOUNT', s.queueKey, MIN_RANK, '(' .. q.groups:match('^%d+'))
  end
  return format('1 %d %d %d %d', s.deletedAt, clientsAhead, s.isBypassed and 1 or 0, q.grantCount) .. q.grants
end

local KEYS_PER_BATCH = 10

local function applyBatch(k, a, last, countText, header)
  local s, reason = loadState(k, a, last, countText, header)
  if not s then return 'refused', reason end
  local isReadOnly, index, results, failure = ARGV[a + 3] == '1', a + 10, {}, false
  prepareBatch(s, index > last)
  if s.isRecovering then
    --#include semaphore/recovery_gate
    if not isAllowedInRecovery(s, index, last) then
      storeBatch(s)
      -- A sender whose session was lost has to register before the window ends.
      return 'recovering', hasLostSession(s) and '0' or formatInt(s.recoveryMs), isReadOnly
    end
  end

  while index <= last do
    local nextIndex = index + 2 + ARGV[index + 1]
    local result = failure or applyOperation(s, ARGV[index], index + 2, nextIndex - 1)
    results[#results + 1], failure = result, ARGV[index] == 'ensure' and result ~= '0 0' and result
    index = nextIndex
  end
  local q, isUsable = s.queue, s.count and not (s.scheduler and s.scheduler.lacksResources())
  local hasOwnWaiters = q and q.waiters > 0 or s.scheduler and s.scheduler.ownSession
  if s.isRecovering then
    if hasOwnWaiters then schedulePoll(s, now + s.recoveryMs) end
  else
    if q and s.hasLeases and not isUsable then q.waiters, q.permits, q.groups = 0, 0, '' end
    if hasOwnWaiters then reclaimExpired(s, 0) end
    dispatchPermits(s)
  end
  local snapshot = storeBatch(s)

  local pollDelay = s.pollAt and s.pollAt < now + HEARTBEAT_MS and formatInt(math.max(s.pollAt - now, 0)) or '-1'
  results[#results + 1] = pollDelay .. ((isUsable or s.isRecovering) and ' 1' or ' 0')
  results[#results + 1] = formatQueueStatus(s, q, s.scheduler)
  results[#results + 1] = s.scheduler and s.scheduler.formatAssignments() or nil
  results[#results + 1] = snapshot or nil
  return 'ok', table.concat(results, ' '), isReadOnly
end

--#require common/dedup
end)()
