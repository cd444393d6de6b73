-- A tenant's state, and its position among the tenants that wait.
--
-- Its field is "<held> <since> <limit> <limit's version> <generation> <waiters> <index>\n<first group>"
--   since       the stamp of its last grant, or of its arrival if it had nothing before
--   limit       its own; -1 if the default applies
--   generation  of the schedule that the rest belongs to
--   waiters     for each priority, its letter and the number
--   index       what precedes the first group in its member of the schedule; empty for none
-- A tenant with nothing held or waiting, and no limit of its own, has no field.
--#require scheduler/storage

local function loadTenant(t, key)
  local tenant = t.tenants[key]
  if tenant then return tenant end
  tenant = {key = key, held = 0, since = 0, limit = -1, limitVersion = '0', waiters = 0, waitersByPriority = {}, head = false}
  t.tenants[key] = tenant

  local value = getField(t, 't' .. key)
  if not value then return tenant end
  local held, since, limit, limitVersion, generation, counts, index, headIndex = value:match('^(%d+) (%d+) (%S+) (%d+) (%d+) (%S*) (%S*)\n()')
  tenant.held, tenant.since, tenant.limit, tenant.limitVersion = held + 0, since + 0, limit + 0, limitVersion
  if counts ~= '' and generation == t.generation then
    for priority, count in counts:gmatch('(%a)(%d+)') do
      tenant.waitersByPriority[priority] = count + 0
      tenant.waiters = tenant.waiters + count
    end
    tenant.head = value:sub(headIndex)
    tenant.member = index ~= '' and index .. tenant.head
  end
  return tenant
end

-- Returns a tenant that the caller is about to change.
local function changeTenant(t, key)
  t.changedTenants[key] = true
  return loadTenant(t, key)
end

-- Returns the most that a tenant may hold, given its own limit.
local function resolveLimit(s, key, ownLimit)
  if ownLimit >= 0 then return ownLimit end
  return key ~= NO_TENANT and s.tenantLimit >= 0 and s.tenantLimit or MAX_PERMITS
end

-- The lack of a limit has a version too, so that a snapshot can't undo a reset. During a
-- recovery it has none, since the limit may have yet to be restored.
local function formatLimit(s, tenant)
  return format(' %d %s', tenant.limit, tenant.limit < 0 and not s.isRestorable and formatInt(s.version) or tenant.limitVersion)
end

local function setTenantLimit(t, key, limit, version)
  local tenant = changeTenant(t, key)
  t.limitCount = t.limitCount + (limit >= 0 and 1 or 0) - (tenant.limit >= 0 and 1 or 0)
  tenant.limit, tenant.limitVersion = limit, limit >= 0 and version or '0'
end

-- The requests without a tenant are not indexed, since Redisson changes what they hold.
local function getIndex(s, tenant)
  if not tenant.head or tenant.key == NO_TENANT then return '' end
  local priority, permits = tenant.head:match('^(.)%d+ %d+ %d+ (%d+)', #tenant.key + 1)
  if tenant.held + permits <= resolveLimit(s, tenant.key, tenant.limit) then
    return format('r%s%010d%016d%010d', priority, tenant.held, tenant.since, tenant.limit)
  end
  return tenant.limit < 0 and format('b%010d', tenant.held + permits) or ''
end

local function storeTenant(s, t, tenant)
  local index = getIndex(s, tenant)
  local member = index ~= '' and index .. tenant.head
  if member ~= tenant.member then
    if tenant.member then t.members[tenant.member] = false end
    if member then t.members[member] = true end
    tenant.member = member
  end

  local counts = ''
  for priority, count in pairs(tenant.waitersByPriority) do
    if count > 0 then counts = counts .. format('%s%d', priority, count) end
  end
  setField(t, 't' .. tenant.key, (tenant.held > 0 or tenant.waiters > 0 or tenant.limit >= 0)
    and format('%d %d %d %s %s %s %s\n', tenant.held, tenant.since, tenant.limit, tenant.limitVersion, t.generation, counts, index)
      .. (tenant.head or ''))
end

local function storeChangedTenants(s, t)
  -- Reading flushes the schedule, so all reads go first.
  for key in pairs(t.changedTenants) do
    local tenant = t.tenants[key]
    if tenant.head == nil then tenant.head = tenant.waiters > 0 and readNextGroup(t, key) end
  end
  for key in pairs(t.changedTenants) do storeTenant(s, t, t.tenants[key]) end
  t.changedTenants = {}
end
