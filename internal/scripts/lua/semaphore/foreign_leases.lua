-- Keeps foreignHeld from counting permits that Redisson doesn't hold; see settings.lua.
--#require semaphore/formats

local function countForeignIds(packedIds)
  local count = 0
  for offset = 1, #packedIds, ID_SIZE do
    local mark = packedIds:sub(offset, offset)
    if mark ~= 'l' and mark ~= 'm' then count = count + 1 end
  end
  return count
end

-- removedCount of the permits in packedIds have just left the lease set.
local function subtractForeignPermits(s, packedIds, removedCount)
  -- A lease whose record was lost can't be told from an adopted one, so any may have been counted.
  local foreignCount = s.scheduler and s.scheduler.hasLostRecords and removedCount or countForeignIds(packedIds)
  s.foreignHeld = math.max(math.min(s.foreignHeld - math.min(foreignCount, removedCount), s.held - s.withheld), 0)
end
