-- Detects deletion and data loss, and starts a recovery.
--
-- In a recovery window holders restore their leases, and nothing is granted. After
-- it a lease can still be restored, until the next grant.
--
-- The state field holdersDeadline is when an open window stops waiting for holders, in ms.
--#require semaphore/chunks
--#require semaphore/foreign_leases
--#require semaphore/lifecycle
--#require semaphore/settings

local RECOVERY_WINDOW_MS, MAX_RECOVERY_WINDOW_MS = 2000, 30000
local HOLDER_POLL_MS = 100

-- Returns zeros if PUBSUB is denied. Subscriptions survive FLUSHALL and eviction.
local function countSubscribers(channel, otherChannel)
  local counts = redis.pcall('PUBSUB', isSharded and 'SHARDNUMSUB' or 'NUMSUB', channel, otherChannel)
  return counts[2] or 0, counts[4] or 0
end

local function hasSubscribers(s)
  local waiters, holders = countSubscribers(s.broadcastChannel, s.broadcastChannel .. ':holders')
  return waiters + holders > 0
end

-- Keeps the window open for connected holders that have a backlog. Each subscribes to
-- the epoch's channel once its leases are restored.
local function extendWindowForHolders(s)
  local deadline = call('HGET', s.stateKey, 'holdersDeadline')
  if not deadline then return end
  local channel = s.broadcastChannel .. ':holders'
  local holders, restoredHolders = countSubscribers(channel, channel .. ':' .. formatInt(s.epoch))
  if holders > restoredHolders and deadline + 0 > now then
    s.recoveryEndsAt = now + HOLDER_POLL_MS
  else
    call('HDEL', s.stateKey, 'holdersDeadline')
  end
end

-- isLossProven opens a whole window, however little is left of the server's own.
local function startRecovery(s, lostAfter, isLossProven)
  local window = math.max(ARGV[4] + 0, isLossProven and RECOVERY_WINDOW_MS or 0)
  s.recoveryEndsAt = math.max(s.recoveryEndsAt, now + window)
  if s.recoveryEndsAt > now then bufferField(s, 'holdersDeadline', formatInt(now + MAX_RECOVERY_WINDOW_MS)) end
  s.lostAfter = s.isRestorable and math.min(s.lostAfter, lostAfter) or lostAfter
  s.stamp = math.max(s.stamp, s.knownStamp)
  s.epoch, s.isRestorable = allocateStamps(s, 1), true
  if isLossProven then recordEvent(s, 'restored', 'Redis lost data') end
  notifyHolders(s, 'check')
  publish(s.broadcastChannel, '')
end

local function restoreSettings(s, settings)
  s.count, s.version, s.initial, s.idle = settings.total - s.held, settings.version, settings.initial, settings.idle
  s.tenantLimit, s.hasScheduler = settings.tenantLimit, s.hasScheduler or settings.hasScheduler
  s.generation, s.resourcesVersion = math.max(s.generation, settings.generation), math.max(s.resourcesVersion, settings.resourcesVersion)
  s.ttl, s.isTTLChanged = settings.expiresAt > 0 and math.max(settings.expiresAt - now, 1) or -1, true
end

-- A volatile-* policy can evict any number of an expiring semaphore's keys. Its header
-- outlasts an expiry, or Redisson's delete.
local function isHeaderEvicted(s, known)
  return isEvictable and s.hasLeases and not s.header and s.phase == 'expiring' and (known or hasSubscribers(s))
end

local function reconcileMissingCount(s, known)
  local last = s.header or known
  local isUnexpired = last and (last.expiresAt == 0 or last.expiresAt > now)
  -- Redisson deletes the count and the lease set together.
  local isEvicted = isEvictable and last and last.expiresAt > 0 and (known or last.total > last.count or hasSubscribers(s))
  if s.hasLeases and isUnexpired and (s.header and s.held > 0 or isEvicted) then
    restoreSettings(s, last)
    if s.held == 0 then startRecovery(s, 0, true) else recordEvent(s, 'restored', 'Redis lost the count') end
  elseif not known and isHeaderEvicted(s) then
    startRecovery(s, 0, true)
  elseif s.header or s.phase and s.phase ~= 'absent' then
    markDeleted(s)
  elseif known and isUnexpired then
    restoreSettings(s, known)
    if not s.isRestorable or s.recoveryEndsAt <= now then startRecovery(s, 0, true) end
  elseif s.hasLeases and not s.phase and not s.replacesAnother and hasSubscribers(s) then
    startRecovery(s, 0, true)
  end
end

-- Takes over a count that Redisson or a format 1 client created, or that lost its header.
local function adoptCount(s, known)
  s.generation, s.foreignHeld = s.deletedAt, s.held
  s.hasScheduler = s.hasLeases and call('PTTL', KEYS[s.keyIndex + 8]) ~= -2
  if isHeaderEvicted(s, known) or not s.phase and (known or isEvictable and s.ttl >= 0 and hasSubscribers(s)) then
    -- After an eviction the leases are the same as before, and the lease set may be next.
    if isEvictable and s.ttl >= 0 then s.foreignHeld = known and math.min(known.foreignHeld, s.held) or 0 end
    startRecovery(s, 0, true)
  elseif s.phase then
    s.version = allocateStamps(s, 1)
    if s.held > 0 and s.held <= CHUNK_SIZE then
      s.foreignHeld = countForeignIds(table.concat(call('ZRANGE', s.leasesKey, '0', '-1')))
    end
  end
  s.stamp = math.max(s.stamp, s.knownStamp)
end

local function reconcileLeases(s, known)
  local header = s.header
  local expectedHeld = header.total - header.count
  if s.count == header.count and s.held == 0 and expectedHeld > header.foreignHeld then
    -- A release or a reclaim would have changed the count, so the lease set was lost.
    s.count, s.foreignHeld = header.total, 0
    return startRecovery(s, 0, true)
  end

  s.foreignHeld = math.max(s.foreignHeld + s.held - expectedHeld, 0)
  local isRolledBack = known and known.stamp > header.stamp
  if isRolledBack or header.server ~= s.server then
    -- A new client can't tell from the uptime that a server has only just loaded its data.
    startRecovery(s, header.stamp, isRolledBack or not known and hasSubscribers(s))
  end
  if s.count + s.held ~= header.total then
    s.version = allocateStamps(s, 1)
    recordEvent(s, 'resized', format('total %d to %d', header.total, s.count + s.held), '')
    notifyHolders(s, 'settings')
  end
end

local function reconcileState(s)
  if s.isRestorable and s.recoveryEndsAt <= now then extendWindowForHolders(s) end
  local known = s.hasLeases and s.knownStamp > s.deletedAt and parseSettings(s.knownStamp, s.knownSettings)
  if not s.count then return reconcileMissingCount(s, known) end
  if not s.header then
    adoptCount(s, known)
  elseif s.hasLeases then
    reconcileLeases(s, known)
  end
  -- The queue was lost with the state, so waiters get time to return with their ranks.
  if s.header and not s.phase and hasSubscribers(s) then
    local mayHaveBeenRecovering = s.header.epoch > nowMicros - MAX_RECOVERY_WINDOW_MS * 1000
    startRecovery(s, mayHaveBeenRecovering and 0 or s.header.stamp, true)
  end
  -- A count that was adopted after an eviction may lack the permits of the lease set.
  local isAdopted = isEvictable and s.isRestorable and known and known.expiresAt > 0 and known.generation > s.generation
  if isAdopted then s.generation = known.generation end
  if isAdopted and known.version == s.version or known and known.version > s.version then
    restoreSettings(s, known)
    s.stamp = math.max(s.stamp, known.stamp)
  end
end
