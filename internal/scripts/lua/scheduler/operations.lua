-- The scheduler's operations. Each starts with attributes: a tenant's name, a priority and
-- modifiers. A limit is a tenant's own, or -1, and the stamp when it was set.
--
--   schedule          permits, calls, TTL, isNonFair, waits, group id, maximum queue length
--                     ->  as acquire, then the calls that wait, and the limit
--   register          limit, last deletion, rank, group id, permits, waiters, TTL  ->  0
--   withdraw          rank, waiters  ->  0
--   readLimit         ->  the limit
--   setLimit          the tenant's limit, or the default for the empty name  ->  0
--   readRecord        ids  ->  of the first id's lease: the limit, the priority, 1 if exclusive, the
--                     minimum hold and the tenant; then the number of resources and each id's
--   restoreRecord     limit, ids, each id's resource  ->  the limit. It also sets the minimum hold
--   syncResources     the version of the sender's list  ->  the stored version, and
--                     if that is later, the number of resources and their names
--   restoreResources  version, list  ->  0
--
-- In a result, an empty name is '*'.
--#require scheduler/acquire

local function applyRareOperation(s, t, name, attributes, ...)
  --#include scheduler/admin
  return operations[name](s, t, attributes, ...)
end

local function applySchedulerOperation(s, t, name, tenantName, priority, modifiers, ...)
  -- Every field of a group is listed, so that Lua allocates the table once.
  local group = {
    tenantKey = formatTenantKey(tenantName), priority = formatPriority(priority), modifiers = modifiers,
    rank = '', session = '', id = '', permits = 0, waiters = 0, ttl = '',
  }
  if name == 'readLimit' then return '0' .. formatLimit(s, loadTenant(t, group.tenantKey)) end
  if name == 'syncResources' and (...) + 0 >= t.listVersion then return '0 ' .. formatInt(t.listVersion) end
  if name ~= 'schedule' then return applyRareOperation(s, t, name, group, ...) end

  local permits, callCount, ttl, isNonFair, waits, id, maxQueueLength = ...
  group.id, group.permits, group.waiters, group.ttl = id, permits + 0, callCount + 0, ttl
  local result, waiters = scheduleAcquire(s, t, group, isNonFair == '1', waits == '1', maxQueueLength + 0)
  return waiters and result .. format(' %d', waiters) .. formatLimit(s, loadTenant(t, group.tenantKey)) or result
end
