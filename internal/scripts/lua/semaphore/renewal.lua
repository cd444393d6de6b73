-- Operations on the expiry and the holder of leases. Each takes leases of equal size,
-- and its result has a status and the ms left for each; -1 ms is for ever.
--
--   renew    permits, TTL, epoch, ids  never shortens a lease
--   restore  permits, TTL, epoch, ids  renew, and add a lease that Redis lost
--   extend   permits, TTL, ids         renew, on a caller's behalf
--   resume   permits, TTL, ids         set the TTL exactly, and become the holder
--
-- A TTL is in ms. 0 is for ever, and -1 keeps the expiry.
--#require semaphore/lease_ids

local LOST, HELD, REVOKED, NEEDS_RESTORE, REINSERTED = '0 0', '1 ', '2 0', '3 0', '4 '

local function isRevoked(s, ids, first, last)
  if not s.hasMetadata then return false end
  for _, lease in ipairs(listLeases(ids, first, last)) do
    if call('HGET', s.metadataKey, lease .. 'r') then return true end
  end
end

-- Returns nil if a permit is missing.
local function findEarliestExpiry(expiries, first, last)
  local earliest = NEVER
  for i = first, last do
    if not expiries[i] then return nil end
    earliest = math.min(earliest, expiries[i])
  end
  return earliest
end

-- checkLease(ids, first, expiry) returns a final result for the lease, or nil and
-- the status to renew it with. expiry is its earliest, or nil if a permit is missing.
local function renewLeases(s, permits, ttl, packedIds, isExact, checkLease)
  local ids, expiries = readExpiries(s, packedIds)
  local target = ttl == 0 and NEVER or now + ttl
  local score, arguments, results = formatInt(target), {}, {'0'}
  for first = 1, #ids, permits do
    local last = first + permits - 1
    local expiry = s.count and findEarliestExpiry(expiries, first, last)
    local result, status = checkLease(ids, first, expiry)
    if not result and isRevoked(s, ids, first, last) then result = REVOKED end
    if not result and ttl >= 0 then
      local argumentCount = #arguments
      for i = last, first, -1 do
        if isExact or (expiries[i] or 0) < target then
          arguments[#arguments + 1] = score
          arguments[#arguments + 1] = ids[i]
        end
      end
      if #arguments > argumentCount and recordExpiry(s, ttl) or isExact then
        call(isExact and 'HSET' or 'HSETNX', s.metadataKey, ids[first]:sub(1, LEASE_SIZE), label)
        s.hasMetadata = true
      end
      expiry = isExact and target or math.max(expiry or 0, target)
    end
    results[#results + 1] = result or status .. (expiry >= NEVER and '-1' or formatInt(expiry - now))
  end
  local added = callInChunks('ZADD', s.leasesKey, arguments)
  s.held, s.count = s.held + added, s.count and s.count - added
  return table.concat(results, ' '), ids
end

local function checkHeld(_, _, expiry)
  if expiry and expiry > now then return nil, HELD end
  return LOST
end

local operations = {}

function operations.extend(s, permits, ttl, packedIds)
  return (renewLeases(s, permits + 0, ttl + 0, packedIds, false, checkHeld))
end

function operations.renew(s, permits, ttl, epoch, packedIds)
  local needsRestore = s.isRestorable and epoch + 0 ~= s.epoch
  return (renewLeases(s, permits + 0, ttl + 0, packedIds, false, needsRestore and function() return NEEDS_RESTORE end or checkHeld))
end

function operations.restore(s, permits, ttl, epoch, packedIds)
  if not (s.isRestorable and s.count) then return operations.extend(s, permits, ttl, packedIds) end
  --#include semaphore/window_extension
  extendWindowForSender(s)
  local free = s.count + s.withheld
  return (renewLeases(s, permits + 0, ttl + 0, packedIds, false, function(ids, first, expiry)
    if expiry then return nil, HELD end
    -- Redisson knows of no window, and may have taken the permits.
    if not mayBeLost(s, ids[first], epoch + 0) or s.foreignHeld > 0 and free < permits + 0 then return LOST end
    free = free - permits
    return nil, REINSERTED
  end))
end

function operations.resume(s, permits, ttl, packedIds)
  local result, ids = renewLeases(s, permits + 0, ttl + 0, packedIds, ttl + 0 >= 0, checkHeld)
  if result:sub(3, 4) == HELD then
    for _, lease in ipairs(listLeases(ids, 1, #ids)) do call('HSET', s.metadataKey, lease .. 'h', s.streamId:match('^%x+')) end
    s.hasMetadata = true
  end
  return result
end
