-- Granting a scheduled request.
--#require scheduler/lease_records
--#require semaphore/leases

-- Grants callCount requests of a group, and returns the first of their tokens.
local function grantToGroup(s, group, callCount)
  local ttl = group.ttl + 0
  -- The margin covers the rounding of a token to ms.
  if ttl > 0 and group.modifiers ~= '' then ttl = math.max(ttl, getMinHold(group) + 1) end
  return grantPermits(s, group.permits, callCount, ttl, group)
end
