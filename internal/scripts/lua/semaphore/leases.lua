-- Granting, removing and reclaiming leases, in Redisson's set of permit ids by expiry.
--
-- The metadata hash has fields that start with a lease's 14 bytes
--   <lease>   its label, if the lease can last longer than its client's dedup record
--   <lease>h  the client that holds it, if that is not its owner; '' once detached
--   <lease>r  if it is revoked, when its holder was last seen alive, in ms
--#require semaphore/chunks
--#require semaphore/state

-- Returns the permits of packedIds to the count, and reports how many were held. A
-- lease that isUnused is exempt from its minimum hold.
local function removePermits(s, packedIds, isUnused)
  if s.scheduler and not isUnused then s.scheduler.applyMinHold(packedIds) end
  local removed
  if #packedIds == ID_SIZE and not s.hasMetadata then
    removed = call('ZREM', s.leasesKey, packedIds)
  else
    --#include semaphore/id_lists
    local ids = splitIds(packedIds)
    if s.hasMetadata then removeMetadata(s, ids) end
    removed = callInChunks('ZREM', s.leasesKey, ids)
  end
  s.held, s.count = s.held - removed, s.count and s.count + removed
  if s.foreignHeld > 0 then
    --#include semaphore/foreign_leases
    subtractForeignPermits(s, packedIds, removed)
  end
  if s.scheduler then s.scheduler.recordRemoval(packedIds) end
  return removed
end

-- Accounts for leases that now last ttl ms; 0 is for ever. Returns whether they
-- need a label in the metadata.
local function recordExpiry(s, ttl)
  if ttl > 0 and now + ttl < (s.nextWrittenExpiry or now + HEARTBEAT_MS) then s.nextWrittenExpiry = now + ttl end
  local needsLabel = ttl == 0 or ttl > RETENTION_MS / 2
  s.hasMetadata = s.hasMetadata or needsLabel
  return needsLabel
end

-- Takes permits for each of callCount calls, and returns the first of their tokens.
-- A scheduled request has attributes; see scheduler/lease_records.lua.
local function grantPermits(s, permits, callCount, ttl, attributes)
  s.count, s.isRestorable, s.grantCount = s.count - permits * callCount, false, s.grantCount + callCount
  if not s.hasLeases then return allocateStamps(s, 1) end

  local token = allocateStamps(s, callCount)
  local score, arguments, n = formatInt(ttl == 0 and NEVER or now + ttl), {}, 0
  -- Redis searches a small set from the front, so the last id goes in first.
  local prefix
  for leaseToken = token + callCount - 1, token, -1 do
    if not prefix or leaseToken % 65536 == 65535 then prefix = formatIdPrefix(s.owner, leaseToken) end
    for index = permits - 1, 0, -1 do
      n = n + 2
      arguments[n - 1], arguments[n] = score, formatPermitId(prefix, leaseToken, index)
    end
  end
  callInChunks('ZADD', s.leasesKey, arguments)
  s.held, s.grantedPermits = s.held + permits * callCount, s.grantedPermits + permits * callCount
  if recordExpiry(s, ttl) then
    for i = 2, #arguments, 2 * permits do call('HSETNX', s.metadataKey, arguments[i]:sub(1, LEASE_SIZE), label) end
  end
  if s.scheduler then s.scheduler.recordGrants(token, permits, callCount, attributes) end
  return token
end

local function countExpired(s) return call('ZCOUNT', s.leasesKey, '-inf', formatInt(now)) end

local function findNextExpiry(s)
  local score = call('ZRANGEBYSCORE', s.leasesKey, '-inf', formatInt(now + HEARTBEAT_MS), 'WITHSCORES', 'LIMIT', '0', '1')[2]
  s.nextExpiry = score and score + 0
end

-- Returns expired permits to the count: one chunk, and more until it reaches
-- neededCount. In the recovery window an expiry may be stale, so none is returned.
local function reclaimExpired(s, neededCount)
  if not s.count or s.expiredCount == 0 or s.expiredCount and s.count >= neededCount then return end
  if not s.expiredCount then
    if s.held > 0 and not s.isRecovering then findNextExpiry(s) end
    s.expiredCount = s.nextExpiry and s.nextExpiry <= now and countExpired(s) or 0
    if s.expiredCount == 0 then return end
  end
  --#include semaphore/reclaim
  removeExpired(s, neededCount)
  if s.expiredCount > 0 then schedulePoll(s, now) else findNextExpiry(s) end
end
