-- Operations on the semaphore as a whole. The result of each is one number.
--
--   create     permits, idle expiry, TTL, and the default tenant limit or -1; its result
--              is 1 if it was missing. Times are in ms, and 0 is none
--   resize     total
--   adjust     change to the total
--   setResources   the list; see scheduler/resources.lua
--   countTimeouts  how many of the sender's waiters gave up
--   expire     TTL in ms; -1 removes it
--   available, length, drain, delete
--#require semaphore/operations
--#require semaphore/lifecycle

local OVERFLOW, HAS_RESOURCES = '3 ', '9 0'

-- A counter that is missing counts as zero.
local function formatResult(s, value)
  if s.hasLeases and not s.count then return NOT_FOUND end
  return '0 ' .. formatInt(value or 0)
end

-- Holders keep a copy of the settings, from which they would restore them.
local function recordSettingsChange(s)
  s.version = allocateStamps(s, 1)
  notifyHolders(s, 'settings')
end

local function changeTotal(s, total)
  local previousTotal, count = s.count + s.held, total - s.held
  if total > MAX_PERMITS then return OVERFLOW .. formatInt(total) end
  if count < -MAX_PERMITS then return OVERFLOW .. formatInt(count) end
  s.count = count
  if s.scheduler then s.scheduler.applyCapacity() end
  if total ~= previousTotal then recordEvent(s, 'resized', format('total %d to %d', previousTotal, total)) end
  recordSettingsChange(s)
  -- Each client fails its own waiters that no longer fit.
  if s.hasLeases and getActiveQueue(s) then publish(s.broadcastChannel, '') end
  return formatResult(s, previousTotal)
end

local operations = {}

function operations.create(s, permits, idle, ttl, tenantLimit)
  local isMissing = not s.count
  if isMissing then
    if growthError then return growthError end
    createSemaphore(s, permits + 0)
    if ttl + 0 > 0 then s.ttl, s.idle = ttl + 0, 0 end
  end
  if idle + 0 > 0 and s.idle ~= 0 then s.idle = idle + 0 end
  setInitialTenantLimit(s, tenantLimit)
  return isMissing and '0 1' or '0 0'
end

-- Returns an error, or readies the semaphore for a total that lasts.
local function prepareResize(s, total)
  if growthError and (isPolicyRefused or not s.count) then return growthError end
  if not s.count then createSemaphore(s, total) end
  if s.idle > 0 then s.ttl, s.isTTLChanged = -1, true end
  s.idle = 0
end

function operations.resize(s, total)
  if s.resourcesVersion > 0 then return HAS_RESOURCES end
  return prepareResize(s, total + 0) or changeTotal(s, total + 0)
end

function operations.setResources(s, list)
  local wasMissing, _, total = not s.count, list:gsub('%S+', '%0')
  local failure = prepareResize(s, total)
  if failure then return failure end
  if not wasMissing then recordEvent(s, 'resized', format('%d resources', total)) end
  recordSettingsChange(s)
  openScheduler(s).setResources(list, s.version)
  publish(s.broadcastChannel, '')
  return '0 0'
end

function operations.countTimeouts(s, count)
  if s.count or s.queue then openHistory(s).timeouts = openHistory(s).timeouts + count end
  return '0 0'
end

function operations.adjust(s, change)
  if s.hasLeases and not s.count then return NOT_FOUND end
  if s.resourcesVersion > 0 then return HAS_RESOURCES end
  if growthError and (isPolicyRefused or not s.count) then return growthError end
  if not s.count then createSemaphore(s, 0) end
  return changeTotal(s, s.count + s.held + change)
end

function operations.available(s)
  reclaimExpired(s, 0)
  return formatResult(s, s.count and s.count + (s.expiredCount or 0))
end

function operations.length(s)
  local scheduled = s.scheduler and s.scheduler.waiters - s.scheduler.deadWaiters or 0
  return formatResult(s, scheduled + (s.queue and s.queue.otherWaiters + s.queue.waiters or 0))
end

function operations.drain(s)
  local drained = s.count
  s.count = s.count and 0
  return formatResult(s, drained)
end

function operations.expire(s, ttl)
  if not s.count then return NOT_FOUND end
  s.ttl, s.isTTLChanged, s.idle = ttl + 0, true, 0
  recordSettingsChange(s)
  if getActiveQueue(s) then publish(s.broadcastChannel, '') end
  return formatResult(s)
end

function operations.delete(s)
  call('UNLINK', s.countKey, s.leasesKey)
  if s.count or s.queue then markDeleted(s) end
  s.loadedCount, s.held = nil, 0
  return '0 0'
end
