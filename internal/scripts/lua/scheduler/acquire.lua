-- An acquire on a semaphore whose waiters are scheduled.
--#require scheduler/sessions
--#require scheduler/grant

local EXCEEDS_TENANT_LIMIT = '7 '

-- Returns how many requests wait in the tenant at the given priority or a higher one.
local function countWaitersAhead(s, tenant, priority)
  local count = 0
  for other, waiters in pairs(tenant.waitersByPriority) do
    if other:byte() <= priority:byte() then count = count + waiters end
  end
  if s.queue and tenant.key == NO_TENANT and priority:byte() >= DEFAULT_PRIORITY:byte() then
    count = count + s.queue.otherWaiters + s.queue.waiters
  end
  return count
end

-- Returns how many of a group's calls can be granted without regard to the schedule.
local function countImmediateGrants(s, t, group, room, isNonFair, waits)
  if s.isRecovering or waits and s.yieldEndsAt > 0 or not isNonFair and t.waiters > t.deadWaiters then return 0 end
  local isAheadOfQueue = isNonFair or group.priority:byte() < DEFAULT_PRIORITY:byte()
  local reserved = s.queue and not isAheadOfQueue and s.queue.otherPermits + s.queue.permits or 0
  local waiters = not isExclusive(group) and group.waiters or s.held + reserved == 0 and 1 or 0
  local count = math.floor((s.count - reserved) / group.permits)
  if reserved > 0 and group.priority == DEFAULT_PRIORITY and group.tenantKey ~= NO_TENANT then
    -- A tenant precedes the FIFO queue while it holds less than the requests without one.
    local deficit = countAnonymousHeld(s, t) - loadTenant(t, group.tenantKey).held
    count = math.max(count, math.min(math.ceil(deficit / group.permits), math.floor(s.count / group.permits)))
  end
  return math.max(math.min(waiters, count, math.floor(room / group.permits)), 0)
end

-- Serves the schedule now, and returns the grant to group, if there is one.
local function takeGrantNow(s, t, group)
  local firstIndex = #t.grants + 1
  t.grant()
  for index = firstIndex, #t.grants do
    if t.grants[index].id == group.id then
      local grant = table.remove(t.grants, index)
      group.waiters = group.waiters - grant.waiters
      return grant.waiters, grant.token
    end
  end
  return 0, 0
end

-- group lacks its rank and its session. At most maxQueueLength requests may wait, unless
-- it is negative. Returns an acquire's result, and then how many calls wait if it succeeded.
local function scheduleAcquire(s, t, group, isNonFair, waits, maxQueueLength)
  if growthError or not s.count then return growthError or NOT_FOUND end
  if lacksResources(s, t) then return NEEDS_RESOURCES end
  local permits, tenant = group.permits, loadTenant(t, group.tenantKey)
  local limit = resolveLimit(s, tenant.key, tenant.limit)
  if limit > 0 and permits > limit then return EXCEEDS_TENANT_LIMIT .. formatInt(limit) end
  local neededCount = permits * group.waiters
  if s.count < neededCount or tenant.held + neededCount > limit or isExclusive(group) then
    reclaimExpired(s, waits and maxQueueLength < 0 and 0 or neededCount)
  end

  local granted, token = countImmediateGrants(s, t, group, limit - tenant.held, isNonFair, waits), 0
  if granted > 0 then
    token = grantToGroup(s, group, granted)
    group.waiters = group.waiters - granted
  elseif s.count + s.held > 0 and permits > s.count + s.held then
    return EXCEEDS_CAPACITY .. formatInt(s.count + s.held)
  end

  local function countRejected(waitersBefore)
    if not waits then return group.waiters end
    return maxQueueLength < 0 and 0 or math.min(math.max(waitersBefore + group.waiters - maxQueueLength, 0), group.waiters)
  end
  local rejected = countRejected(maxQueueLength >= 0 and countWaitersAhead(s, tenant, group.priority))
  -- A call is rejected only if it would have to wait, which the schedule decides.
  local mayBeServed = rejected > 0 and granted == 0 and s.count >= permits and t.waiters > t.deadWaiters
    and tenant.held + permits <= limit
  if not mayBeServed then group.waiters = group.waiters - rejected end
  if group.waiters > 0 then
    group.rank = formatInt(allocateStamps(s, 1))
    insertGroup(s, t, group)
  end
  if mayBeServed then
    granted, token = takeGrantNow(s, t, group)
    rejected = countRejected(countWaitersAhead(s, tenant, group.priority) - group.waiters)
    if rejected > 0 then removeWaiters(t, group, rejected) end
  end
  if rejected > 0 then openHistory(s).rejections = openHistory(s).rejections + rejected end
  return format('0 %d %d %s %d', granted, token, group.waiters > 0 and group.rank or '0', s.deletedAt), group.waiters
end
