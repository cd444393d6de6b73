-- The frequent operations, and the dispatch of the others.
--
--   acquire  permits, calls, TTL, isNonFair, group id  ->  granted, token, rank, last deletion
--   try      permits, calls, TTL, isNonFair            ->  the same, with rank 0
--   release  permits, epoch, ids                       ->  n, then n pairs of index and time
--   rollBack as release, for leases that their callers never got
--   ensure   permits or -1, idle expiry, default tenant limit or -1, resources  ->  0
--   add      permits, calls, mustExist, generation, permits from it  ->  succeeded, count
--
-- release lists the leases that were not held in full. The time is the end of the
-- recovery window if Redis lost the lease, and otherwise 0.
--
-- ensure applies a handle's options before another operation, which is skipped if that
-- fails. Its resources are '' for none, or '*' if the client will send the list once it is told to.
--#require semaphore/leases

local EXCEEDS_CAPACITY, NEEDS_RESOURCES, HAS_NO_RESOURCES = '4 ', '8 0', '10 '

local function openQueue(s)
  --#include semaphore/queue
  loadQueue(s)
end

local function openQueueIfInUse(s)
  if s.queueSummary or s.waitList ~= '' then openQueue(s) end
end

local function openScheduler(s)
  if not s.scheduler then
    --#include scheduler/scheduler
    loadScheduler(s)
  end
  return s.scheduler
end

-- Returns the scheduler if it has waiters, and otherwise the FIFO queue, if that is open.
local function getActiveQueue(s)
  return s.scheduler and s.scheduler.waiters > s.scheduler.deadWaiters and s.scheduler or s.queue
end

local function setInitialTenantLimit(s, limit)
  if limit ~= '-1' and s.tenantLimit < 0 then openScheduler(s).setDefaultLimit(limit) end
end

local function acquirePermits(s, permits, callCount, ttl, isNonFair, groupId)
  if s.scheduler and s.scheduler.hadWaiters then return s.scheduler.acquire(permits, callCount, ttl, isNonFair, groupId) end
  if growthError then return growthError end
  if not s.count and (s.hasLeases or not groupId) then return NOT_FOUND end
  if s.scheduler and s.scheduler.lacksResources() then return NEEDS_RESOURCES end
  local granted = 0
  if s.count and not (s.isRecovering or groupId and s.yieldEndsAt > 0) then
    local reserved = s.queue and not isNonFair and s.queue.otherPermits + s.queue.permits or 0
    local neededCount = reserved + permits * callCount
    -- A call that waits can leave the rest to its polls.
    if s.count < neededCount then reclaimExpired(s, groupId and 0 or neededCount) end
    granted = math.max(math.min(callCount, math.floor((s.count - reserved) / permits)), 0)
  end
  local total = s.hasLeases and s.count + s.held or 0
  if granted == 0 and total > 0 and permits > total then return EXCEEDS_CAPACITY .. formatInt(total) end

  local token, rank = granted > 0 and grantPermits(s, permits, granted, ttl) or 0, 0
  if groupId and granted < callCount then
    if not s.queue then openQueue(s) end
    rank = s.queue.enqueue(groupId, permits, callCount - granted, ttl, isNonFair)
  elseif granted < callCount then
    openHistory(s).rejections = openHistory(s).rejections + callCount - granted
  end
  return format('0 %d %d %d %d', granted, token, rank, s.deletedAt)
end

-- A lease that has expired but is still in the set is released like any other. Its
-- holder knows of the expiry by its own clock.
local function releaseLeases(s, permits, epoch, packedIds, isUnused)
  local lost, size = {}, ID_SIZE * permits
  for i = 0, #packedIds / size - 1 do
    local ids = packedIds:sub(i * size + 1, i * size + size)
    if removePermits(s, ids, isUnused) < permits or not s.count then
      --#include semaphore/lease_ids
      if s.steadyTexts then
        --#include semaphore/recovery_field
        s.recovery = call('HGET', s.stateKey, 'recovery')
        loadRecoveryField(s)
      end
      lost[#lost + 1] = format(' %d %d', i, mayBeLost(s, ids, epoch) and s.recoveryEndsAt or 0)
    end
  end
  -- Some of them may have been among the expired permits that are left.
  if s.expiredCount and s.expiredCount > 0 then s.expiredCount = countExpired(s) end
  return lost[1] and format('0 %d', #lost) .. table.concat(lost) or '0 0'
end

local function getOperation(name)
  if name == 'renew' or name == 'restore' or name == 'extend' or name == 'resume' then
    --#include semaphore/renewal
    return operations[name]
  elseif name == 'releaseIds' or name == 'revoke' or name == 'detach' then
    --#include semaphore/revocation
    return operations[name]
  end
  --#include semaphore/admin
  return operations[name]
end

-- It usually finds nothing to do.
local function ensureSemaphore(s, permits, idle, tenantLimit, resources)
  local needsResources = resources ~= '' and (s.resourcesVersion == 0 or s.scheduler.lacksResources())
  if needsResources and s.count and s.resourcesVersion == 0 and s.count + s.held ~= permits + 0 then
    return HAS_NO_RESOURCES .. formatInt(s.count + s.held)
  end
  if needsResources and resources == '*' then return NEEDS_RESOURCES end
  if s.count then
    if idle ~= '0' and s.idle ~= 0 then s.idle = idle + 0 end
    setInitialTenantLimit(s, tenantLimit)
  elseif permits ~= '-1' then
    getOperation('create')(s, permits, idle, 0, tenantLimit)
  end
  if needsResources and s.count then
    -- A list that a holder restores has a later version, and takes precedence.
    openScheduler(s).setResources(resources, s.deletedAt + 1)
  end
  return '0 0'
end

-- Applies the operation whose arguments are ARGV[first] to ARGV[last].
local function applyOperation(s, name, first, last)
  if name == 'acquire' or name == 'try' then
    return acquirePermits(s, ARGV[first] + 0, ARGV[first + 1] + 0, ARGV[first + 2] + 0, ARGV[first + 3] == '1',
      name == 'acquire' and ARGV[first + 4])
  elseif name == 'release' or name == 'rollBack' then
    return releaseLeases(s, ARGV[first] + 0, ARGV[first + 1] + 0, ARGV[first + 2], name == 'rollBack')
  elseif name == 'add' then
    --#include semaphore/counter
    return addPermits(s, ARGV[first] + 0, ARGV[first + 1] + 0, ARGV[first + 2] == '1', ARGV[first + 3] + 0, ARGV[first + 4] + 0)
  elseif name == 'ensure' then
    return ensureSemaphore(s, unpack(ARGV, first, last))
  elseif name == 'schedule' or name == 'register' or name == 'withdraw' or name == 'readLimit' or name == 'setLimit'
    or name == 'restoreRecord' or name == 'readRecord' or name == 'syncResources' or name == 'restoreResources' then
    return openScheduler(s).apply(name, unpack(ARGV, first, last))
  end

  -- The others see the sender's earlier calls as complete, grants to waiters included.
  local q = getActiveQueue(s)
  if q and q.isSenderInvolved and s.yieldEndsAt == 0 and not s.isRecovering then q.grant() end
  return getOperation(name)(s, unpack(ARGV, first, last))
end
