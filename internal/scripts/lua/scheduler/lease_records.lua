-- The records of leases that have resources, or attributes: a tenant, a priority or modifiers.
--
-- A record is "<permits granted> <permits still held> <priority><modifiers> <tenant key> <resources>".
-- The resources are by the index of their permit, with '*' for one that has none. The lease
-- set decides what is held, since Redisson releases and reclaims without the records.
--#require scheduler/capacity
--#require scheduler/resources
--#require scheduler/tenants

local DEFAULT_ATTRIBUTES = {tenantKey = NO_TENANT, priority = DEFAULT_PRIORITY, modifiers = ''}

local function isExclusive(attributes) return attributes.modifiers:sub(1, 1) == 'x' end
local function getMinHold(attributes) return (attributes.modifiers:match('h(%d+)') or 0) + 0 end

-- Returns what the requests without a tenant hold, with the leases that have no record.
local function countAnonymousHeld(s, t)
  return s.held - s.withheld - t.recordedPermits + loadTenant(t, NO_TENANT).held
end

local function newRecord(attributes, permits, resources)
  return {
    tenantKey = attributes.tenantKey, priority = attributes.priority, modifiers = attributes.modifiers,
    permits = permits, held = 0, resources = resources,
  }
end

-- Returns nil for a lease that has none.
local function loadRecord(t, lease)
  local value = getField(t, 'p' .. lease)
  if not value then return nil end
  local permits, held, priority, modifiers, tenantKey, resources = value:match('^(%d+) (%d+) (.)(%S*) (%S+) (.*)')
  return {tenantKey = tenantKey, priority = priority, modifiers = modifiers, permits = permits + 0, held = held + 0, resources = resources}
end

-- held of the lease's permits are in the set: all, none, or those whose index from 1 is in
-- isHeld. It frees the resources of the others, and if claims, takes theirs from any holder.
local function storeRecord(t, lease, record, held, isHeld, claims)
  local tenant, change, index = changeTenant(t, record.tenantKey), held - record.held, 0
  tenant.held, t.recordedPermits = tenant.held + change, t.recordedPermits + change
  if isExclusive(record) then t.exclusivePermits = t.exclusivePermits + change end
  setField(t, 'p' .. lease, held > 0 and format('%d %d ', record.permits, held) .. record.priority .. record.modifiers .. ' '
    .. record.tenantKey .. ' ' .. record.resources)
  for name in record.resources:gmatch('%S+') do
    index = index + 1
    local isKept = held == record.permits or held > 0 and isHeld[index]
    if name ~= '*' and (claims or not isKept) then
      local position, holder = loadResource(t, name)
      if isKept or holder == lease then storeResource(t, name, position, isKept and lease or '') end
    end
  end
end

-- Stores a record with the permits that the lease set has.
local function recountLease(s, t, lease, record, claims)
  local held, isHeld = 0, {}
  for first = 0, record.permits - 1, CHUNK_SIZE do
    local ids = {}
    for index = first, math.min(first + CHUNK_SIZE, record.permits) - 1 do
      ids[#ids + 1] = lease .. string.char((index - index % 256) / 256, index % 256)
    end
    for i, score in pairs(call('ZMSCORE', s.leasesKey, unpack(ids))) do
      if score then held, isHeld[first + i] = held + 1, true end
    end
  end
  if claims or held ~= record.held then storeRecord(t, lease, record, held, isHeld, claims) end
end

-- Calls visit(lease, the index of its first id, its number of ids) for each lease in packedIds.
local function forEachLease(packedIds, visit)
  local first = 1
  while first <= #packedIds do
    local lease, last = packedIds:sub(first, first + LEASE_SIZE - 1), first
    while packedIds:sub(last + ID_SIZE, last + ID_SIZE + LEASE_SIZE - 1) == lease do last = last + ID_SIZE end
    visit(lease, first, (last - first) / ID_SIZE + 1)
    first = last + ID_SIZE
  end
end

local function recordRemoval(s, t, packedIds)
  forEachLease(t.recordedPermits > 0 and packedIds or '', function(lease, _, count)
    local record = loadRecord(t, lease)
    if record and count == record.permits then
      storeRecord(t, lease, record, 0)
    elseif record then
      recountLease(s, t, lease, record, false)
    end
  end)
  applyCapacity(s, t)
end

local function recordGrants(s, t, firstToken, permits, callCount, attributes)
  if attributes or t.listVersion > 0 then changeTenant(t, attributes and attributes.tenantKey or NO_TENANT).since = s.stamp end
  attributes = attributes or DEFAULT_ATTRIBUTES
  local names = t.listVersion > 0 and findFreeResources(t, permits * callCount)
  if not names and attributes.tenantKey == NO_TENANT and attributes.priority == DEFAULT_PRIORITY and attributes.modifiers == '' then return end
  for i = 0, callCount - 1 do
    local token, resources = firstToken + i, names and table.concat(names, ' ', i * permits + 1, (i + 1) * permits) or ''
    local lease = formatPermitId(formatIdPrefix(s.owner, token), token, 0):sub(1, LEASE_SIZE)
    storeRecord(t, lease, newRecord(attributes, permits, resources), permits, nil, true)
    if names then t.assignments[#t.assignments + 1] = format('%d %d ', token, permits) .. resources end
  end
  applyCapacity(s, t)
end
