-- Removes the first of the expired permits.
--#require semaphore/id_lists
--#require semaphore/lease_events

local function removeExpired(s, neededCount)
  -- Each lease that the scheduler has a record of costs several commands.
  local limit = s.scheduler and CHUNK_SIZE / 10 or CHUNK_SIZE / 4
  local n = math.min(s.expiredCount, math.max(limit, math.min(neededCount - s.count, 10 * CHUNK_SIZE)))
  local ids = call('ZRANGE', s.leasesKey, '0', formatInt(n - 1))
  recordLeaseEvents(s, 'expired', 'expirations', ids, function(lease) return not (s.scheduler and s.scheduler.isPlaceholder(lease)) end)
  if s.hasMetadata then removeMetadata(s, ids) end
  call('ZREMRANGEBYRANK', s.leasesKey, '0', formatInt(n - 1))
  s.count, s.held, s.expiredCount = s.count + n, s.held - n, s.expiredCount - n
  local packedIds = table.concat(ids)
  if s.foreignHeld > 0 then
    --#include semaphore/foreign_leases
    subtractForeignPermits(s, packedIds, n)
  end
  if s.scheduler then s.scheduler.recordRemoval(packedIds) end
end
