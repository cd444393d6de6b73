-- The queue of waiters, across clients.
--
-- A group is waiters of one client that arrived together with equal requests:
-- "<rank> <id> <permits each> <waiters> <lease TTL> <1 if non-fair> ". The rank is
-- a stamp and gives the order. The id is the client's own. A client keeps its groups,
-- and sends the first of them with each batch, as its wait list:
--   "<last deletion that it knows of> <1 if some are non-fair> <waiters> <permits> <groups>"
-- So a client costs Redis the same however many waiters it has, and one that was
-- removed returns with its ranks.
--
-- The queue key scores "<stream id>" by its first rank, and "<stream id>!" by when
-- it counts as dead. Ranks are in µs and deadlines in ms, so the ranges don't overlap.
--
-- State fields
--   <stream id>  "<1 if notified><1 if subscribed><waiters> <permits> <groups>"
--   waiting      "<clients> <waiters> <permits> <reapAt> <alarmAt> <writtenAt> <graceEndsAt> <hasNonFair>"
--
-- Reservations are not stored: permits are reserved for as much of the head of the
-- queue as the count covers.
--#require semaphore/leases
--#require semaphore/waiter_polls

local function subtractEntry(q, entry)
  local waiters, permits = entry:match('^..(%d+) (%d+)')
  q.otherClients, q.otherWaiters, q.otherPermits = q.otherClients - 1, q.otherWaiters - waiters, q.otherPermits - permits
end

local function removeClient(s, q, client, entry)
  if entry then subtractEntry(q, entry) end
  call('HDEL', s.stateKey, client)
  call('ZREM', s.queueKey, client, client .. '!')
end

local function loadSummary(s, q)
  local clients, waiters, permits, reapAt, alarmAt, writtenAt, graceEndsAt, hasNonFair =
    s.queueSummary:match('(%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d)')
  q.otherClients, q.otherWaiters, q.otherPermits = clients + 0, waiters + 0, permits + 0
  q.reapAt, q.alarmAt, q.graceEndsAt, q.hasNonFair = reapAt + 0, alarmAt + 0, getGraceEnd(s, graceEndsAt + 0, writtenAt + 0), hasNonFair == '1'
  if s.ownEntry then subtractEntry(q, s.ownEntry) end
  local needsReset = not s.steadyTexts and isQueueKeyLost(s.queueKey, s.queueSummary)
  if needsReset or q.reapAt < now + HEARTBEAT_MS then
    --#include semaphore/queue_cleanup
    if needsReset then resetQueue(s, q) else reapDeadClients(s, q) end
  end
end

local function formatGroup(rank, id, permits, waiters, ttl, fairness)
  return format('%d %s %d %d %s %s ', rank, id, permits, waiters, ttl, fairness)
end

-- Adds a group to the sender's wait list, and returns its rank.
local function enqueueGroup(s, q, id, permits, waiters, ttl, isNonFair)
  local rank = allocateStamps(s, 1)
  q.groups = q.groups .. formatGroup(rank, id, permits, waiters, formatInt(ttl), isNonFair and '1' or '0')
  q.hasNonFair = q.hasNonFair or isNonFair
  q.waiters, q.permits, q.isSenderInvolved = q.waiters + waiters, q.permits + waiters * permits, true
  return rank
end

-- Stores the sender's wait list, and reports whether any client has waiters.
local function storeQueue(s, q)
  schedulePolls(s, q, q.otherClients > 0, q.waiters > 0)
  local clients, streamId = q.otherClients, s.streamId
  if q.waiters > 0 then
    -- Members can be left from a state hash that was lost.
    if not s.queueSummary and call('ZCARD', s.queueKey) > 0 then call('UNLINK', s.queueKey) end
    clients = clients + 1
    call('ZADD', s.queueKey, q.groups:match('^%d+'), streamId, formatInt(now + CLIENT_TIMEOUT_MS), streamId .. '!')
    bufferField(s, streamId, format(s.isSubscribed and '01%d %d ' or '00%d %d ', q.waiters, q.permits) .. q.groups)
  elseif s.ownEntry and clients > 0 then
    removeClient(s, q, streamId)
  end
  if clients > 0 then
    bufferField(s, 'waiting', format('%d %d %d %d %d %d %d %d', clients, q.otherWaiters + q.waiters,
      q.otherPermits + q.permits, q.reapAt, q.alarmAt, now, q.graceEndsAt, q.hasNonFair and 1 or 0))
  elseif s.queueSummary then
    call('UNLINK', s.queueKey)
    call('HDEL', s.stateKey, 'waiting', streamId)
  end
  return clients > 0
end

-- Sets s.queue. Its waiters, permits and groups are the sender's.
local function loadQueue(s)
  local q = {
    otherClients = 0, otherWaiters = 0, otherPermits = 0, waiters = 0, permits = 0, groups = '',
    reapAt = now + CLIENT_TIMEOUT_MS, alarmAt = 0, graceEndsAt = 0, grants = '', grantCount = 0, stepsLeft = 500, hasNonFair = false,
    isSenderInvolved = s.waitList ~= '', notified = false,
  }
  function q.reset(removesOwnWaiters)
    --#include semaphore/queue_cleanup
    resetQueue(s, q, removesOwnWaiters)
  end
  function q.enqueue(...) return enqueueGroup(s, q, ...) end
  function q.grant()
    if (s.count or 0) <= 0 then return 0 end
    --#include semaphore/grant_waiters
    return grantWaiters(s, q)
  end
  function q.store() return storeQueue(s, q) end
  s.queue = q

  if s.queueSummary then loadSummary(s, q) end
  if q.isSenderInvolved then
    local deletedAt, hasNonFair, waiters, permits, groupsIndex = s.waitList:match('^(%d+) (%d) (%d+) (%d+) ()')
    if deletedAt + 0 >= s.deletedAt then q.waiters, q.permits, q.groups = waiters + 0, permits + 0, s.waitList:sub(groupsIndex) end
    q.hasNonFair = q.hasNonFair or hasNonFair == '1'
  end
end
