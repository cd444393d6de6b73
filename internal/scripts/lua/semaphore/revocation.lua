-- Operations on leases that the sender need not hold.
--
--   releaseIds  ids             releases all or none
--   revoke      ids, isRepeat   notifies the holders, and releases what none holds
--   detach      ids             records that the sender no longer holds them
--
-- The result of the first two is the index of an id that is not held, or -1, and the
-- number of permits that are still held. A repeated revoke ignores ids that are gone.
--#require semaphore/lease_ids
--#require semaphore/lease_events

-- Covers the time that a live holder takes to subscribe, or to reconnect.
local HOLDER_TIMEOUT_MS = 1000

local function findUnheld(s, ids, expiries)
  for i = 1, #ids do
    if not (s.count and expiries[i] and expiries[i] > now) then return format('0 %d 0', i - 1) end
  end
end

local function releaseIds(s, packedIds)
  removePermits(s, packedIds)
  s.isRestorable = false
  notifyHolders(s, 'released ' .. packedIds)
end

-- Marks lease as revoked, and reports whether a live client may hold it. The mark is
-- "<when the holder's timeout started> <when it was last checked>".
local function revokeLease(s, lease, isAliveByClient)
  local holder = getHolder(s, lease)
  if holder == '' then return false end
  -- If PUBLISH is denied, nothing shows that the holder is dead.
  if isAliveByClient[holder] == nil then isAliveByClient[holder] = publish(s.broadcastChannel .. ':' .. holder, '') ~= 0 end
  local mark = not isAliveByClient[holder] and call('HGET', s.metadataKey, lease .. 'r') or ''
  local startedAt, checkedAt = mark:match('(%d+) (%d+)')
  -- In a gap between checks the holder may have been subscribed, or the server down.
  if not startedAt or now - checkedAt >= HOLDER_TIMEOUT_MS then startedAt = now end
  if now - startedAt >= HOLDER_TIMEOUT_MS then return false end
  call('HSET', s.metadataKey, lease .. 'r', format('%d %d', startedAt + 0, now))
  s.hasMetadata = true
  return true
end

local operations = {}

function operations.releaseIds(s, packedIds)
  local ids, expiries = readExpiries(s, packedIds)
  local failure = findUnheld(s, ids, expiries)
  if failure then return failure end
  recordLeaseEvents(s, 'revoked', 'revocations', ids, function(lease)
    local holder = getHolder(s, lease)
    return holder ~= '' and holder ~= s.streamId:match('^%x+')
  end)
  releaseIds(s, packedIds)
  return '0 -1 0'
end

function operations.revoke(s, packedIds, isRepeat)
  local ids, expiries = readExpiries(s, packedIds)
  local failure = isRepeat ~= '1' and findUnheld(s, ids, expiries)
  if failure then return failure end
  if isRepeat ~= '1' then recordLeaseEvents(s, 'revoked', 'revocations', ids, function() return true end) end

  local held, unheld, isAliveByClient, previous, isHeld = {}, {}, {}, nil, nil
  for i, id in ipairs(ids) do
    if s.count and expiries[i] and expiries[i] > now then
      local lease = id:sub(1, LEASE_SIZE)
      if lease ~= previous then isHeld = revokeLease(s, lease, isAliveByClient) end
      previous = lease
      table.insert(isHeld and held or unheld, id)
    end
  end
  for first = 1, #unheld, CHUNK_SIZE do releaseIds(s, table.concat(unheld, '', first, math.min(first + CHUNK_SIZE - 1, #unheld))) end
  if isRepeat ~= '1' and held[1] then notifyHolders(s, 'revoked ' .. packedIds) end
  return format('0 -1 %d', #held)
end

function operations.detach(s, packedIds)
  local ids, expiries = readExpiries(s, packedIds)
  if findUnheld(s, ids, expiries) then return '0 0' end
  for _, lease in ipairs(listLeases(ids, 1, #ids)) do
    -- Another client may have resumed it already.
    if getHolder(s, lease) == s.streamId:match('^%x+') then
      call('HSET', s.metadataKey, lease .. 'h', '')
      s.hasMetadata = true
    end
  end
  return '0 0'
end
