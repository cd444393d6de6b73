-- Assigns free permits to the scheduled waiters, in order of
--   1  priority
--   2  the permits that their tenant holds, and then the time since its last grant
--   3  arrival
-- As in the FIFO queue, the sender's waiters are granted theirs, other clients are
-- notified, and no reservation is stored. So the order is simulated on candidates, each
-- a tenant as it would be after the grants so far.
--#require scheduler/sessions
--#require scheduler/grant
--#require semaphore/notify_client

local MAX_STEPS, MAX_OTHER_STEPS, MAX_PAGE_SIZE = 50, 40, 32

local function precedes(a, b)
  if a.priority ~= b.priority then return a.priority < b.priority end
  if a.held ~= b.held then return a.held < b.held end
  return a.since < b.since
end

local function newCandidate(group, held, since, limit)
  return {group = group, tenantKey = group.tenantKey, priority = group.priority:byte(), held = held, since = since, limit = limit}
end

-- Returns functions that peek at, take and add candidates, in order.
local function openCandidates(s, t)
  local added, page, pageIndex, lastMember, ready = {}, {}, 0, nil, nil
  local pageSize = math.min(s.count + 1, MAX_PAGE_SIZE)

  local function peek()
    if ready == nil then
      if pageIndex == #page and (not lastMember or #page == pageSize) then
        page, pageIndex = readMembers(t, lastMember and '(' .. lastMember or '[r', '(s', formatInt(pageSize)), 0
      end
      ready = false
      if pageIndex < #page then
        pageIndex = pageIndex + 1
        lastMember = page[pageIndex]
        ready = newCandidate(parseGroup(lastMember, 39), parseDecimal(lastMember:sub(3, 12)),
          parseDecimal(lastMember:sub(13, 28)), parseDecimal(lastMember:sub(29, 38)))
      end
    end
    if added[1] and (not ready or precedes(added[1], ready)) then return added[1] end
    return ready
  end

  local function take()
    local first = peek()
    if first == ready then ready = nil else table.remove(added, 1) end
    return first
  end

  local function add(candidate)
    local index = #added
    while index > 0 and precedes(candidate, added[index]) do index = index - 1 end
    table.insert(added, index + 1, candidate)
  end
  return peek, take, add
end

-- Reports whether the session's client is alive, and notifies it if its request fits.
local function notifySession(s, t, session, fits)
  if session.deadline == 0 or session.isNotified then return session.deadline > 0 end
  if not notifyClient(s, session.streamId, fits, session.isSubscribed and t.graceEndsAt <= now) then
    markDead(t, session)
    return false
  end
  if fits then
    session.isNotified = true
    storeSession(t, session)
  end
  return true
end

-- Returns how many of a candidate's waiters go before rival, which may be false.
local function countServed(s, candidate, rival, free)
  local group = candidate.group
  if isExclusive(group) then return s.held == 0 and free == s.count and group.permits <= free and 1 or 0 end
  local room = math.min(free, resolveLimit(s, candidate.tenantKey, candidate.limit) - candidate.held)
  local n = math.min(group.waiters - (group.served or 0), math.floor(room / group.permits))
  if rival and rival.priority == candidate.priority then
    return math.min(n, math.max(math.ceil((rival.held - candidate.held) / group.permits), 1))
  end
  return n
end

-- Returns the sender's groups that are served, the permits that are left over, and whether
-- every waiter fits. A group isOutOfOrder if another client has yet to take an earlier
-- grant of its tenant.
local function assignPermits(s, t)
  local peek, take, add = openCandidates(s, t)
  local free, served, ownPermits, otherSteps, since = s.count, {}, s.grantedPermits, 0, math.max(s.stamp, nowMicros)
  local anonymous, hasPendingGrant, unserved = loadTenant(t, NO_TENANT), {}, t.waiters - t.deadWaiters
  if anonymous.head then
    add(newCandidate(parseGroup(anonymous.head, 1), countAnonymousHeld(s, t), anonymous.since, -1))
  end
  -- Waiters in the FIFO queue are about to join the schedule, at the default priority.
  local lowestPriority = s.queue and s.queue.otherClients + s.queue.waiters > 0 and DEFAULT_PRIORITY:byte() - 1 or 255

  while free > 0 do
    if otherSteps >= MAX_OTHER_STEPS then return served, 0 end
    if t.stepsLeft <= 0 or ownPermits >= CHUNK_SIZE then
      schedulePoll(s, now)
      return served, 0
    end
    local candidate = take()
    if not candidate or candidate.priority > lowestPriority then break end
    local group = candidate.group
    if group.served == group.waiters then
      -- Its next group is read only now that it may be needed.
      local text = readNextGroup(t, candidate.tenantKey, formatScheduledGroup(group, group.waiters))
      if text then add(newCandidate(parseGroup(text, 1), candidate.held, candidate.since, candidate.limit)) end
    elseif candidate.held + group.permits > resolveLimit(s, candidate.tenantKey, candidate.limit) then
      t.stepsLeft = t.stepsLeft - 1
      changeTenant(t, candidate.tenantKey) -- the default limit may have been lowered
    else
      t.stepsLeft = t.stepsLeft - 1
      local rival = group.waiters > 1 and peek()
      local n, session = countServed(s, candidate, rival, free), loadSession(t, group.session)
      if session ~= t.ownSession and not notifySession(s, t, session, n > 0) then
        group.served = group.waiters
      elseif n == 0 then
        break
      else
        if session == t.ownSession then
          n = math.min(n, math.ceil(MAX_STEPS * 2 / group.permits))
          if not group.served then served[#served + 1], group.isOutOfOrder = group, hasPendingGrant[group.tenantKey] end
          ownPermits, t.stepsLeft = ownPermits + n * group.permits, t.stepsLeft - math.floor(n / 4)
        else
          otherSteps, hasPendingGrant[group.tenantKey] = otherSteps + 1, true
        end
        free, since, unserved = isExclusive(group) and 0 or free - n * group.permits, since + 1, unserved - n
        group.served, candidate.held, candidate.since = (group.served or 0) + n, candidate.held + n * group.permits, since
      end
      add(candidate)
    end
  end
  return served, free, unserved == 0
end

-- Adds to t.grants, and returns the permits that are free and reserved for nobody.
local function grantScheduledWaiters(s, t)
  if t.isLimitRaised then
    local unblocked = readMembers(t, '[b', format('(b%010d', resolveLimit(s, '', -1) + 1), formatInt(MAX_STEPS))
    for _, member in ipairs(unblocked) do changeTenant(t, parseGroup(member, 12).tenantKey) end
    t.isLimitRaised = #unblocked == MAX_STEPS
    if t.isLimitRaised then schedulePoll(s, now) end
  end
  storeChangedTenants(s, t)
  t.stepsLeft = t.stepsLeft or MAX_STEPS

  local served, unreserved, fitsAll = assignPermits(s, t)
  for _, group in ipairs(served) do
    -- It would raise what its tenant holds, and the earlier waiter could then lose to
    -- another tenant. That waiter's poll notifies this client.
    if fitsAll or not group.isOutOfOrder or loadTenant(t, group.tenantKey).waiters == t.waiters then
      local token = grantToGroup(s, group, group.served)
      t.grants[#t.grants + 1] = {id = group.id, waiters = group.served, token = token}
      removeWaiters(t, group, group.served)
    end
  end
  return unreserved
end
