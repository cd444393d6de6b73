-- Limits the count to the permits that may be granted, so that Redisson respects that too.
--
-- The other free permits are withheld: all of them while an exclusive lease is out, and
-- those without a free resource. During a batch they count as held, so the total is
-- still the count plus what is held.
--#require scheduler/storage

-- Reports whether the list of resources was lost, and has yet to be restored.
local function lacksResources(s, t) return t.listVersion < s.resourcesVersion end

local function applyCapacity(s, t)
  if not s.count then return end
  local held, free = s.held - s.withheld, s.count + s.withheld
  -- A lease whose record was lost may be exclusive, or hold any resource.
  t.hasLostRecords = t.hasLostRecords and held > t.recordedPermits + s.foreignHeld
  local isBlocked = t.exclusivePermits > 0 or t.hasLostRecords or lacksResources(s, t)
  -- The list decides the total, whatever Redisson has set.
  if t.listVersion > 0 and not lacksResources(s, t) then free = t.freeResources + t.heldResources - held end
  if free < s.count + s.withheld then t.hasShrunk = true end
  s.count = math.min(free, isBlocked and 0 or t.listVersion > 0 and t.freeResources or free)
  s.withheld = free - s.count
  s.held = held + s.withheld
end
