-- Sessions, and the groups that they have in the schedule.
--
-- A session is one client's registration of its waiters, and is identified by a stamp.
-- Its field is "<revision> <deadline> <waiters> <1 if notified> <1 if subscribed> <stream id>".
-- The client sends the revision that it last saw. If that differs, Redis has lost a change
-- or has taken the client for dead, and the client registers its groups again.
--#require scheduler/groups
--#require scheduler/tenants

-- Returns false for a session that doesn't exist.
local function loadSession(t, id)
  if t.sessions[id] == nil then
    local value = id + 0 > t.generation + 0 and getField(t, 's' .. id)
    t.sessions[id] = false
    if value then
      local revision, deadline, waiters, isNotified, isSubscribed, streamId = value:match('(%d+) (%d+) (%d+) (%d) (%d) (.*)')
      t.sessions[id] = {
        id = id, revision = revision + 0, deadline = deadline + 0, waiters = waiters + 0,
        isNotified = isNotified == '1', isSubscribed = isSubscribed == '1', streamId = streamId,
      }
    end
  end
  return t.sessions[id]
end

local function storeSession(t, session)
  if session.waiters == 0 then t.members[format('d%013d', session.deadline) .. session.id] = false end
  setField(t, 's' .. session.id, session.waiters > 0 and format('%d %d %d %d %d ', session.revision, session.deadline,
    session.waiters, session.isNotified and 1 or 0, session.isSubscribed and 1 or 0) .. session.streamId)
end

local function setDeadline(t, session, deadline)
  t.members[format('d%013d', session.deadline) .. session.id] = false
  t.members[format('d%013d', deadline) .. session.id] = true
  session.deadline, t.reapAt = deadline, math.min(t.reapAt, deadline)
end

-- Its groups stop counting at once, and are removed a few at a time.
local function markDead(t, session)
  if session.deadline == 0 then return end
  t.deadWaiters = t.deadWaiters + session.waiters
  setDeadline(t, session, 0)
  storeSession(t, session)
end

local function adjustWaiters(t, group, change)
  local tenant, session = changeTenant(t, group.tenantKey), loadSession(t, group.session)
  tenant.waiters, t.waiters, session.waiters = tenant.waiters + change, t.waiters + change, session.waiters + change
  tenant.waitersByPriority[group.priority] = (tenant.waitersByPriority[group.priority] or 0) + change
  if session.deadline == 0 then t.deadWaiters = t.deadWaiters + change end
  return tenant
end

local function formatSessionMember(group)
  return 'i' .. group.session .. ' ' .. group.tenantKey .. group.priority .. group.rank
end

-- Adds one of the sender's groups to the schedule.
local function insertGroup(s, t, group)
  if not t.ownSession then
    local id = formatInt(allocateStamps(s, 1))
    t.ownSession = {id = id, revision = 0, deadline = 0, waiters = 0, streamId = s.streamId}
    t.sessions[id] = t.ownSession
    setDeadline(t, t.ownSession, now + CLIENT_TIMEOUT_MS)
  end
  group.session, t.isSenderInvolved, t.isOwnSessionChanged = t.ownSession.id, true, true

  local text, tenant = formatScheduledGroup(group, group.waiters), adjustWaiters(t, group, group.waiters)
  t.members['w' .. text], t.members[formatSessionMember(group)] = true, true
  if tenant.waiters == group.waiters then
    tenant.head = text
    if tenant.held == 0 then tenant.since = group.rank + 0 end
  elseif tenant.head then
    local priority, rank = tenant.head:match('^(.)(%d+)', #tenant.key + 1)
    local order = group.priority:byte() - priority:byte()
    if order < 0 or order == 0 and group.rank + 0 < rank + 0 then tenant.head = text end
  end
end

local function removeWaiters(t, group, count)
  local text, tenant = formatScheduledGroup(group, group.waiters), adjustWaiters(t, group, -count)
  group.waiters = group.waiters - count
  local newText = group.waiters > 0 and formatScheduledGroup(group, group.waiters) or nil
  t.members['w' .. text] = false
  if newText then t.members['w' .. newText] = true else t.members[formatSessionMember(group)] = false end
  if tenant.head == text then tenant.head = newText end
  if t.ownSession and group.session == t.ownSession.id then t.isOwnSessionChanged = true end
end

-- position is a tenant key, a priority and a rank. Returns nil if there is no such group.
local function findGroup(t, position, sessionId)
  local prefix = 'w' .. position .. ' ' .. sessionId
  local member = readMembers(t, '[' .. prefix .. ' ', '(' .. prefix .. '!', '1')[1]
  return member and parseGroup(member, 2)
end
