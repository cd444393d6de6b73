-- The uncontended script of a semaphore that has tenant limits or resources, for a lease
-- without modifiers.
--
-- After those of uncontended_batch.lua, a batch has the scheduler's two keys, and an acquire
-- has its tenant and its priority. The reply to an acquire ends with the tenant's limit and
-- any resources, as in the full script.
--#require scheduler/counts
--#require scheduler/lease_records
--#require semaphore/settings

local KEYS_PER_BATCH, HAS_WAITERS = 6, false

-- Returns the end of the reply, or nil if the request has to wait.
local function planGrant(s, t, tenantName, priority)
  local tenant = loadTenant(t, formatTenantKey(tenantName))
  if tenant.held >= resolveLimit(s, tenant.key, tenant.limit) then return nil end
  recordGrants(s, t, s.stamp, 1, 1, {tenantKey = tenant.key, priority = formatPriority(priority), modifiers = ''})
  return formatLimit(s, tenant) .. (t.assignments[1] and ' ' .. formatAssignments(t) or '')
end

local function planRemoval(s, t, id)
  local lease = id:sub(1, LEASE_SIZE)
  local record = loadRecord(t, lease)
  if record and (record.permits > 1 or record.modifiers ~= '') then return nil end
  if record then storeRecord(t, lease, record, 0) end
  applyCapacity(s, t)
  return ''
end

local function planChanges(k, a, count, token)
  local t = {schedulerKey = KEYS[k + 4], scheduleKey = KEYS[k + 5], assignments = {}}
  local counts = call('HGET', t.schedulerKey, 'counts')
  if not counts then return nil end
  clearRecords(t)
  loadCounts(t, counts)
  local hasLostSchedule = t.freeResources > 0 and call('ZCARD', t.scheduleKey) == 0
  if hasLostSchedule or token and t.listVersion > 0 and t.freeResources == 0 then return nil end

  local s = parseSettings(token or 0, ARGV[a])
  s.owner, s.count, s.held = ARGV[a + 4], count, s.total - count
  local reply
  if token then reply = planGrant(s, t, ARGV[a + 5], ARGV[a + 6]) else reply = planRemoval(s, t, ARGV[a + 3]) end
  -- The release of a removed resource changes the total.
  if not reply or s.count ~= count or s.withheld > 0 then return nil end
  return function()
    storeChangedTenants(s, t)
    flushRecords(t)
    return reply
  end
end

--#require semaphore/uncontended_batch
