-- The totals of the lease records and the resources.
--
-- The field counts is "<permits with a record> <those of exclusive leases> <the list's version>
-- <free resources> <held resources> <generation>". The generation is the stamp when the
-- schedule was last found lost.
--#require scheduler/storage

-- Sets t as for empty keys, except for its waiters.
local function clearRecords(t)
  t.isStored, t.fields, t.changedFields, t.members, t.tenants, t.changedTenants = false, {}, {}, {}, {}, {}
  t.recordedPermits, t.exclusivePermits, t.listVersion, t.freeResources, t.heldResources, t.generation = 0, 0, 0, 0, 0, '0'
  t.hasLostRecords = false
end

local function loadCounts(t, counts)
  local recordedPermits, exclusivePermits, listVersion, freeResources, heldResources, generation = counts:match('(%d+) (%d+) (%d+) (%d+) (%d+) (%d+)')
  t.isStored, t.fields.counts, t.recordedPermits, t.exclusivePermits = true, counts, recordedPermits + 0, exclusivePermits + 0
  t.listVersion, t.freeResources, t.heldResources, t.generation = listVersion + 0, freeResources + 0, heldResources + 0, generation
end

local function flushRecords(t)
  setField(t, 'counts', format('%d %d %d %d %d ', t.recordedPermits, t.exclusivePermits, t.listVersion, t.freeResources, t.heldResources) .. t.generation)
  flushMembers(t)
  flushFields(t)
end

-- Returns the end of a reply that lists the resources granted, or nil.
local function formatAssignments(t)
  return t.assignments[1] and format('r %d ', #t.assignments) .. table.concat(t.assignments, ' ')
end
