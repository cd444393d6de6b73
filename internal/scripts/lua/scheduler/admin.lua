-- The scheduler's less frequent operations; operations.lua has their arguments.
--#require common/events
--#require scheduler/min_hold
--#require scheduler/operations
--#require semaphore/window_extension

local operations = {}

-- Holders and waiters keep a copy of their tenant's limit.
local function restoreLimit(s, t, tenantKey, limit, version)
  if s.isRestorable and version + 0 > loadTenant(t, tenantKey).limitVersion + 0 and version + 0 < s.epoch then
    setTenantLimit(t, tenantKey, limit + 0, version)
  end
end

local function splitNames(text)
  local names = {}
  for name in text:gmatch('%S+') do names[#names + 1] = name end
  return names
end

-- Returns the index from 1, within its lease, of the id that starts at offset.
local function getPermitIndex(packedIds, offset)
  return packedIds:byte(offset + LEASE_SIZE) * 256 + packedIds:byte(offset + LEASE_SIZE + 1) + 1
end

function operations.register(s, t, group, limit, limitVersion, deletedAt, rank, id, permits, waiters, ttl)
  t.isSenderInvolved = true
  if deletedAt + 0 >= s.deletedAt and (s.count or s.isRecovering) then
    restoreLimit(s, t, group.tenantKey, limit, limitVersion)
    group.rank, group.id, group.permits, group.waiters, group.ttl = rank, id, permits + 0, waiters + 0, ttl
    insertGroup(s, t, group)
    -- Clients return in any order.
    local tenant = loadTenant(t, group.tenantKey)
    if s.isRestorable and tenant.held == 0 then tenant.since = math.min(tenant.since, rank + 0) end
    extendWindowForSender(s)
  end
  return '0 0'
end

function operations.withdraw(_, t, attributes, rank, waiters)
  local group = t.ownSession and findGroup(t, attributes.tenantKey .. attributes.priority .. rank, t.ownSession.id)
  if group then removeWaiters(t, group, math.min(waiters + 0, group.waiters)) end
  return '0 0'
end

function operations.setLimit(s, t, attributes, limit)
  if not s.count then return NOT_FOUND end
  if isPolicyRefused then return growthError end
  local tenantKey = attributes.tenantKey
  s.version = allocateStamps(s, 1)
  if tenantKey == NO_TENANT then
    t.setDefaultLimit(limit)
  else
    setTenantLimit(t, tenantKey, limit + 0, formatInt(s.version))
  end
  local name = tenantKey:sub(5):gsub('%%(%x%x)', function(digits) return string.char(tonumber(digits, 16)) end)
  recordEvent(s, 'resized', (name == '' and 'default tenant limit' or 'limit of tenant ' .. name)
    .. (limit == '-1' and ' removed' or limit + 0 == MAX_PERMITS and ' to unlimited' or ' to ' .. limit))
  notifyHolders(s, tenantKey == NO_TENANT and 'settings' or 'check')
  publish(s.broadcastChannel, '')
  return '0 0'
end

function operations.readRecord(s, t, _, packedIds)
  local first, resources, hasResources = nil, {}, false
  forEachLease(packedIds, function(lease, offset, count)
    local record = loadRecord(t, lease)
    local names = splitNames(record and record.resources or '')
    for i = 0, count - 1 do resources[#resources + 1] = names[getPermitIndex(packedIds, offset + i * ID_SIZE)] or '*' end
    first, hasResources = first or record, hasResources or names[1]
    -- The preceding resume may have shortened it.
    if record then extendToMinHold(s, packedIds:sub(offset, offset + count * ID_SIZE - 1), record) end
  end)
  first = first or DEFAULT_ATTRIBUTES
  return '0' .. formatLimit(s, loadTenant(t, first.tenantKey))
    .. format(' %d %d %d ', DEFAULT_PRIORITY:byte() - first.priority:byte(), isExclusive(first) and 1 or 0, getMinHold(first))
    .. (first.tenantKey == NO_TENANT and '*' or first.tenantKey:sub(5))
    .. (hasResources and format(' %d ', #resources) .. table.concat(resources, ' ') or ' 0')
end

function operations.restoreRecord(s, t, attributes, limit, limitVersion, packedIds, resources)
  restoreLimit(s, t, attributes.tenantKey, limit, limitVersion)
  local names = splitNames(resources)
  forEachLease(s.count and packedIds or '', function(lease, offset, count)
    local lastOffset = offset + (count - 1) * ID_SIZE
    local record = loadRecord(t, lease) or lease:sub(1, 1) == 'l' and newRecord(attributes, getPermitIndex(packedIds, lastOffset), '')
    if not record then return end
    if isExclusive(record) == isExclusive(attributes) then record.modifiers = attributes.modifiers end
    if record.held == 0 and names[1] then
      local byIndex = {}
      for index = 1, record.permits do byIndex[index] = '*' end
      for at = offset, lastOffset, ID_SIZE do byIndex[getPermitIndex(packedIds, at)] = names[(at - 1) / ID_SIZE + 1] end
      record.resources = table.concat(byIndex, ' ')
    end
    recountLease(s, t, lease, record, true)
    extendToMinHold(s, packedIds:sub(offset, lastOffset + ID_SIZE - 1), record)
  end)
  applyCapacity(s, t)
  return '0' .. formatLimit(s, loadTenant(t, attributes.tenantKey))
end

function operations.syncResources(_, t)
  local list = getField(t, 'list')
  return format('0 %d %d', t.listVersion, #splitNames(list)) .. (list ~= '' and ' ' .. list or '')
end

function operations.restoreResources(s, t, _, version, list)
  local isLater = version + 0 > math.max(t.listVersion, s.deletedAt) and version + 0 >= s.resourcesVersion
  if s.count and isLater and (s.isRestorable or lacksResources(s, t)) then t.setResources(list, version + 0) end
  return '0 0'
end
