-- Creating and deleting a semaphore.
--#require common/events
--#require semaphore/state

-- Leases that are still in the set count towards permits.
local function createSemaphore(s, permits)
  s.count, s.ttl, s.isTTLChanged, s.initial = permits - s.held, -1, true, permits
  s.generation, s.foreignHeld = allocateStamps(s, 1), s.held
  -- Without a tombstone it may replace a lost semaphore, whose total takes precedence.
  s.version = s.deletedAt > 0 and s.generation or 0
  recordEvent(s, 'created', format('total %d', permits))
end

-- Leaves a tombstone, so that no client restores what the semaphore had.
local function markDeleted(s)
  s.deletedAt = allocateStamps(s, 1)
  s.count, s.ttl, s.initial, s.idle, s.hasMetadata = nil, -1, -1, -1, false
  s.header, s.headerText, s.expiredCount, s.nextExpiry = false, false, false, false
  s.isRestorable, s.lostAfter = false, s.deletedAt
  if s.hasScheduler or s.scheduler then publish(s.broadcastChannel, '') end
  s.hasScheduler, s.tenantLimit, s.resourcesVersion, s.grantCount = false, -1, 0, 0
  s.held, s.withheld = s.held - s.withheld, 0
  do
    --#include common/history
    clearHistory(s)
  end
  call('UNLINK', s.headerKey, s.metadataKey, KEYS[s.keyIndex + 8], KEYS[s.keyIndex + 9])
  if s.scheduler then s.scheduler.clear() end
  -- Format 1's queue is not declared, since only this needs it.
  redis.pcall('UNLINK', s.stateKey .. ':queue')
  if s.queue then s.queue.reset(true) end
  notifyHolders(s, 'check')
end
