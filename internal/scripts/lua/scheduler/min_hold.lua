-- A lease's minimum hold.
--
-- Permits that are released before it ends pass to a placeholder: a lease that expires then,
-- and whose ids start with 'm' in place of 'l'. It keeps the tenant, the resources and any
-- exclusivity.
--#require scheduler/lease_records
--#require semaphore/lease_ids

-- Returns when the minimum hold ends, in ms. A token is the time of its grant in µs.
local function getHoldEnd(lease, record)
  return math.ceil(parseToken(lease) / 1000) + getMinHold(record)
end

-- Returns the arguments for ZADD that give the expiry holdEnd to each permit of packedIds
-- that is held until maxExpiry at the latest. mark replaces the first byte of its id.
local function listHeldPermits(s, packedIds, holdEnd, mark, maxExpiry)
  local ids, expiries = readExpiries(s, packedIds)
  local arguments = {}
  for i, id in ipairs(ids) do
    if expiries[i] and expiries[i] <= maxExpiry then
      arguments[#arguments + 1] = formatInt(holdEnd)
      arguments[#arguments + 1] = mark .. id:sub(2)
    end
  end
  return arguments
end

-- Makes the permits of one lease last until its minimum hold ends.
local function extendToMinHold(s, packedIds, record)
  local holdEnd = getHoldEnd(packedIds, record)
  if holdEnd > now then callInChunks('ZADD', s.leasesKey, listHeldPermits(s, packedIds, holdEnd, 'l', holdEnd)) end
end

-- Adds a placeholder for the permits of one lease, which are about to be removed.
local function addPlaceholder(s, t, packedIds, record)
  local holdEnd, placeholder = getHoldEnd(packedIds, record), 'm' .. packedIds:sub(2, LEASE_SIZE)
  local added = holdEnd > now and callInChunks('ZADD', s.leasesKey, listHeldPermits(s, packedIds, holdEnd, 'm', NEVER)) or 0
  if added == 0 then return end
  s.count, s.held = s.count - added, s.held + added
  local leaseLabel = s.hasMetadata and call('HGET', s.metadataKey, packedIds:sub(1, LEASE_SIZE))
  if recordExpiry(s, holdEnd - now) then call('HSET', s.metadataKey, placeholder, leaseLabel or label) end
  record.modifiers = isExclusive(record) and 'x' or ''
  recountLease(s, t, placeholder, loadRecord(t, placeholder) or newRecord(record, record.permits, record.resources), true)
end
