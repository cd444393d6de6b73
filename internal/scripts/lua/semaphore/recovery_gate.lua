-- In the recovery window only holders and waiters may act, on what they already have. New
-- requests may join the waiters, so that the first grant follows the order of service.

local function hasLostSession(s) return s.sessionText ~= '' and not s.scheduler.ownSession end

-- Reports whether the operation at index can be queued without the state that is being restored.
local function mayJoinWaiters(s, index)
  local t, name = s.scheduler, ARGV[index]
  if not (s.count and (s.queueSummary or t and t.hadWaiters)) or t and t.lacksResources() then return false end
  -- A sender whose session was lost registers first, or the reply would replace its copy of the tenant's limit.
  if hasLostSession(s) then return false end
  if name == 'ensure' then return ARGV[index + 5] == '' or s.resourcesVersion > 0 end
  -- A request above the total would fail, although a greater total may yet be restored.
  local maxPermits = s.hasLeases and math.max(s.count + s.held, 1) or MAX_PERMITS
  if name ~= 'schedule' then return name == 'acquire' and ARGV[index + 2] + 0 <= maxPermits end
  local tenant, _, _, permits, _, _, _, waits, _, maxQueueLength = unpack(ARGV, index + 2, index + 11)
  -- One permit is within any tenant's limit.
  return waits == '1' and maxQueueLength == '-1' and permits + 0 <= maxPermits and (tenant == '' or permits == '1')
end

local function isAllowedInRecovery(s, first, last)
  local isAllowed = {
    renew = true, restore = true, release = true, rollBack = true, countTimeouts = true,
    register = true, withdraw = true, restoreRecord = true, readLimit = true, syncResources = true, restoreResources = true,
  }
  while first <= last do
    if not (isAllowed[ARGV[first]] or mayJoinWaiters(s, first)) then return false end
    first = first + 2 + ARGV[first + 1]
  end
  return true
end
