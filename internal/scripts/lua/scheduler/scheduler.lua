-- Priorities, tenants and their limits, exclusive leases, minimum holds and resources.
--
-- A semaphore's waiters are in the FIFO queue until one needs the scheduler. From then
-- on all of them are scheduled, until none is left. Unlike the FIFO queue, the schedule
-- stores every group, since any of them may be next.
--
-- The summary is "<waiters> <those of dead sessions> <withheld> <1 if records were lost>
-- <tenants with a limit> <default limit> <1 if that was raised> <reapAt> <alarmAt> <writtenAt>
-- <graceEndsAt> <sweepAt> <sweep cursor>". The default limit and the withheld permits are
-- repeated from the header, in case that is lost.
--#require semaphore/waiter_polls
--#require scheduler/counts
--#require scheduler/operations

-- A sweep cursor that makes a whole pass due. '0' is for no pass under way.
local SWEEP_RESTART = '00'

-- Sets t as for a semaphore that has no scheduler keys.
local function clearScheduler(t)
  clearRecords(t)
  t.sessions, t.ownSession, t.waiters, t.deadWaiters, t.limitCount, t.storedLimit, t.isLimitRaised = {}, false, 0, 0, 0, -1, false
  t.reapAt, t.alarmAt, t.graceEndsAt = now + CLIENT_TIMEOUT_MS, 0, 0
  t.sweepAt, t.sweepCursor = now + HEARTBEAT_MS, '0'
end

local function recoverSchedule(s)
  --#include semaphore/recovery
  startRecovery(s, s.stamp, true)
end

local function setResources(s, t, list, version)
  --#include scheduler/resource_list
  replaceResources(t, list)
  if s.resourcesVersion == 0 then
    setField(t, 'initialList', list)
    -- Leases from before the first list have no resource, like Redisson's.
    s.foreignHeld = math.max(s.foreignHeld, s.held - s.withheld - t.recordedPermits)
  end
  t.listVersion, s.resourcesVersion = version, version
  applyCapacity(s, t)
end

local function applyMinHold(s, t, packedIds)
  forEachLease(s.count and t.recordedPermits > 0 and packedIds or '', function(lease, offset, count)
    if not (getField(t, 'p' .. lease) or ''):find('^%d+ %d+ .x?h') then return end
    --#include scheduler/min_hold
    addPlaceholder(s, t, packedIds:sub(offset, offset + count * ID_SIZE - 1), loadRecord(t, lease))
  end)
end

local function loadSchedulerSummary(s, t, summary)
  local waiters, deadWaiters, withheld, hasLostRecords, limitCount, limit, isLimitRaised, reapAt, alarmAt, writtenAt, graceEndsAt,
    sweepAt, sweepCursor = summary:match('(%d+) (%d+) (%d+) (%d) (%d+) (%S+) (%d) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+)')
  t.waiters, t.deadWaiters, t.hasLostRecords, t.limitCount = waiters + 0, deadWaiters + 0, hasLostRecords == '1', limitCount + 0
  t.storedLimit, t.isLimitRaised, t.reapAt, t.alarmAt = limit + 0, isLimitRaised == '1', reapAt + 0, alarmAt + 0
  t.graceEndsAt, t.sweepAt, t.sweepCursor = getGraceEnd(s, graceEndsAt + 0, writtenAt + 0), sweepAt + 0, sweepCursor
  s.resourcesVersion = math.max(s.resourcesVersion, t.listVersion)
  if not s.header and s.tenantLimit < 0 then s.tenantLimit = t.storedLimit end
  if not s.header and s.count and s.count == s.loadedCount then s.count = s.count + withheld end
  if t.waiters + t.freeResources > 0 and call('ZCARD', t.scheduleKey) == 0 then
    t.waiters, t.deadWaiters, t.generation = 0, 0, formatInt(allocateStamps(s, 1))
    t.sweepCursor = SWEEP_RESTART
    if t.listVersion > 0 then
      --#include scheduler/resource_list
      replaceResources(t, getField(t, 'list'))
    end
    recoverSchedule(s)
  end
  -- Redisson may have released a lease.
  if not s.header or s.count ~= s.header.count or s.count + s.held ~= s.header.total then t.sweepAt = 0 end
end

local function loadOwnSession(s, t)
  local id, revision = s.sessionText:match('^(%d+) (%S+)')
  local session = loadSession(t, id)
  -- If the sender's last reply was rolled back, it registers again to restore its tenants' limits.
  local isRolledBack = s.recoveryEndsAt > now and s.knownStamp > s.lostAfter and s.knownStamp < s.epoch
  if session and session.deadline > 0 and session.revision == revision + 0 and not isRolledBack then
    t.ownSession = session
  else
    if session then markDead(t, session) end
    --#include semaphore/window_extension
    extendWindowForSender(s)
  end
end

local function cleanUpScheduler(s, t)
  local needsSweep = not s.isRecovering and (t.recordedPermits > 0 and t.sweepAt <= now or t.sweepCursor ~= '0')
  local needsReaping = t.waiters > 0 and t.reapAt < now + HEARTBEAT_MS
  if needsSweep or needsReaping then
    --#include scheduler/cleanup
    if needsSweep then sweepFields(s, t, t.sweepCursor == SWEEP_RESTART and '0' or t.sweepCursor) end
    if needsReaping then reapDeadSessions(s, t) end
  end
  applyCapacity(s, t)
end

local function storeOwnSession(s, t, session)
  if t.isOwnSessionChanged then session.revision = session.revision + 1 end
  -- Moving the deadline costs two changes to the schedule, so not every batch does.
  if session.deadline < now + CLIENT_TIMEOUT_MS - 200 then setDeadline(t, session, now + CLIENT_TIMEOUT_MS) end
  session.isNotified, session.isSubscribed = false, s.isSubscribed
  storeSession(t, session)
  if session.waiters == 0 then t.ownSession = false end
end

-- Reports whether any client has waiters.
local function storeScheduler(s, t)
  if t.ownSession then storeOwnSession(s, t, t.ownSession) end
  local ownWaiters, liveWaiters = t.ownSession and t.ownSession.waiters or 0, t.waiters - t.deadWaiters
  if t.waiters > 0 then schedulePolls(s, t, liveWaiters > ownWaiters, ownWaiters > 0) end
  -- Clients poll to move their waiters to the schedule, or to fail those that no longer fit.
  local isQueueReplaced = liveWaiters > 0 and not t.hadWaiters and s.queue and s.queue.otherClients > 0
  if isQueueReplaced or t.hasShrunk then publish(s.broadcastChannel, '') end

  -- A lease with a record is not Redisson's. Until a sweep ends, records can be those of lost leases.
  if s.foreignHeld > 0 and not s.isRecovering and t.sweepCursor == '0' then
    s.foreignHeld = math.min(s.foreignHeld, math.max(s.held - s.withheld - t.recordedPermits, 0))
  end

  local isPersistent = t.limitCount + s.resourcesVersion > 0 or s.tenantLimit >= 0
  s.hasScheduler = isPersistent or t.waiters + t.recordedPermits > 0 or t.hasLostRecords
  s.isExclusive = t.exclusivePermits > 0 or t.hasLostRecords
  if not s.hasScheduler then
    if t.isStored or t.isSenderInvolved then call('UNLINK', t.schedulerKey, t.scheduleKey) end
    return false
  end
  storeChangedTenants(s, t)
  t.isLimitRaised = t.waiters > 0 and (t.isLimitRaised or t.storedLimit ~= s.tenantLimit)
  t.isBusy = not isPersistent or t.waiters + t.exclusivePermits + s.withheld > 0 or t.hasLostRecords or t.sweepCursor ~= '0' or lacksResources(s, t)
  setField(t, 'summary', format('%d %d %d %d %d %d %d %d %d %d %d %d %s', t.waiters, t.deadWaiters, s.withheld, t.hasLostRecords and 1 or 0,
    t.limitCount, s.tenantLimit, t.isLimitRaised and 1 or 0, t.reapAt, t.alarmAt, now, t.graceEndsAt, t.sweepAt, t.sweepCursor))
  flushRecords(t)
  return liveWaiters > 0
end

-- Sets s.scheduler.
local function loadScheduler(s)
  local t = {schedulerKey = KEYS[s.keyIndex + 8], scheduleKey = KEYS[s.keyIndex + 9], grants = {}, assignments = {}}
  t.isSenderInvolved = s.sessionText ~= ''
  s.scheduler = t
  function t.clear() clearScheduler(t) end
  function t.cleanUp() cleanUpScheduler(s, t) end
  function t.recordRemoval(packedIds) recordRemoval(s, t, packedIds) end
  function t.recordGrants(...) recordGrants(s, t, ...) end
  function t.applyMinHold(packedIds) applyMinHold(s, t, packedIds) end
  function t.isPlaceholder(lease) return lease:sub(1, 1) == 'm' and getField(t, 'p' .. lease) end
  function t.applyCapacity() applyCapacity(s, t) end
  function t.lacksResources() return lacksResources(s, t) end
  function t.setResources(list, version) setResources(s, t, list, version) end
  function t.formatAssignments() return formatAssignments(t) end
  function t.apply(...) return applySchedulerOperation(s, t, ...) end
  function t.store() return storeScheduler(s, t) end
  function t.setDefaultLimit(limit)
    if s.tenantLimit < 0 then setField(t, 'initialLimit', limit) end
    s.tenantLimit = limit + 0
  end
  function t.acquire(permits, callCount, ttl, isNonFair, groupId)
    local group = {
      tenantKey = NO_TENANT, priority = DEFAULT_PRIORITY, modifiers = '',
      id = groupId or '0', permits = permits, waiters = callCount, ttl = formatInt(ttl),
    }
    return (scheduleAcquire(s, t, group, isNonFair, groupId, -1))
  end
  function t.grant()
    if (s.count or 0) <= 0 then return 0 end
    t.isLimitRaised, t.storedLimit = t.isLimitRaised or t.storedLimit ~= s.tenantLimit, s.tenantLimit
    --#include scheduler/assign
    return grantScheduledWaiters(s, t)
  end

  clearScheduler(t)
  local stored = s.hasScheduler and call('HMGET', t.schedulerKey, 'counts', 'summary')
  if stored and stored[1] then
    loadCounts(t, stored[1])
    loadSchedulerSummary(s, t, stored[2])
  else
    -- A needless first write would exempt the rest of the script from maxmemory.
    if call('PTTL', t.schedulerKey) ~= -2 or call('ZCARD', t.scheduleKey) > 0 then call('UNLINK', t.schedulerKey, t.scheduleKey) end
    t.hasLostRecords = s.resourcesVersion > 0 or s.header and s.header.isExclusive
    if s.header and s.header.hasScheduler then recoverSchedule(s) end
  end
  if t.isSenderInvolved then loadOwnSession(s, t) end
  t.hadWaiters = t.waiters > t.deadWaiters
end
