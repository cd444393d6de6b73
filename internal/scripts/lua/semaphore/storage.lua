-- Loads and stores the whole state of a semaphore; state.lua has its fields.
--#require common/object_storage
--#require semaphore/operations
--#require semaphore/recovery_field
--#require semaphore/settings

-- Returns the state, or nil and a reason to refuse.
local function readState(k, a, countText, headerText)
  -- Every field is listed, so that Lua allocates the table once.
  local s = {
    -- Of object.lua.
    countKey = false, headerKey = false, leasesKey = false, stateKey = false, broadcastChannel = false,
    identity = false, redissonChannel = false, streamId = false, isReadOnly = false, changes = false, history = false,
    count = nil, loadedCount = nil, ttl = -1, isTTLChanged = false, stamp = 0, phase = false,

    store = false, -- writes the state back
    keyIndex = k, sessionText = ARGV[a + 9], queueKey = KEYS[k + 6], metadataKey = KEYS[k + 7], owner = ARGV[a + 4], hasLeases = ARGV[a + 4] ~= '',
    isSubscribed = ARGV[a + 5] == '1', knownStamp = ARGV[a + 6] + 0, knownSettings = ARGV[a + 7], waitList = ARGV[a + 8],

    -- As they were loaded.
    headerText = headerText, header = false, isRecorded = false,
    terms = false, recovery = false, queueSummary = false, yield = false, ownEntry = false,

    server = serverId, generation = 0, version = 0, held = 0, foreignHeld = 0, grantCount = 0,
    deletedAt = 0, initial = -1, idle = -1, hasMetadata = false, hasScheduler = false, tenantLimit = -1, withheld = 0, resourcesVersion = 0, isExclusive = false,
    epoch = 0, lostAfter = 0, recoveryEndsAt = 0, isRestorable = false, isRecovering = false, recoveryMs = 0,

    queue = false,             -- open only if some client has waiters
    scheduler = false,         -- open only if priorities, tenants, resources or lease modifiers are in use
    isBypassed = false,        -- the sender was notified of permits that another client has taken since
    yieldEndsAt = 0,           -- when the time slice for Redisson's waiters ends; 0 if none is under way
    pollAt = false,            -- when the sender should poll
    grantedPermits = 0,
    expiredCount = false,      -- expired permits that are still in the set; false until counted
    nextExpiry = false,        -- the first expiry within a heartbeat, of the leases found
    nextWrittenExpiry = false, -- the same, of the leases written
  }
  local fields, reason = loadObject(s, k, a, countText, 'terms', 'recovery', 'waiting', 'yield', ARGV[a + 2])
  if not fields then return nil, reason end
  s.recovery, s.queueSummary, s.yield, s.ownEntry, s.isRecorded = fields[5], fields[6], fields[7], fields[8], s.phase

  if fields[4] then
    local deletedAt, initial, idle, hasMetadata = fields[4]:match('(%S+) (%S+) (%S+) (%S+)')
    s.deletedAt, s.initial, s.idle, s.hasMetadata = deletedAt + 0, initial + 0, idle + 0, hasMetadata == '1'
    s.terms = {s.deletedAt, s.initial, s.idle, s.hasMetadata}
  end
  if s.hasLeases then s.held = call('ZCARD', s.leasesKey) end
  if s.recovery then loadRecoveryField(s) end

  if headerText and not s.replacesAnother then
    local stamp, grantCount, count, settings, server = headerText:match('^(%d+) (%d+) (%S+) (.*) (%S*)$')
    local header = parseSettings(stamp, settings)
    -- A format 1 client deletes a semaphore without removing its header.
    if header.stamp >= s.deletedAt then
      header.count, header.server, s.header = count + 0, server, header
      s.generation, s.version, s.foreignHeld = header.generation, header.version, header.foreignHeld
      s.grantCount = tonumber(grantCount, 10)
      s.hasScheduler, s.tenantLimit, s.resourcesVersion = header.hasScheduler, header.tenantLimit, header.resourcesVersion
      if header.withheld > 0 then
        -- Redisson's resize starts from a total without these permits, and so replaces them.
        local isResized = s.count and s.count + s.held + header.withheld ~= header.total and not (s.held == 0 and s.count == header.count)
        header.count, s.count = header.count + header.withheld, s.count and s.count + (isResized and 0 or header.withheld)
      end
      if header.stamp > s.stamp then s.stamp = header.stamp end
      if serverId == '' then s.server = server end
      if not s.terms then s.initial, s.idle = header.initial, header.idle end
    end
  end
  return s
end

local function storeFields(s, phase)
  local terms = s.phase and s.terms
  if not (terms and terms[1] == s.deletedAt and terms[2] == s.initial and terms[3] == s.idle and terms[4] == s.hasMetadata) then
    bufferField(s, 'terms', format('%d %d %d %d', s.deletedAt, s.initial, s.idle, s.hasMetadata and 1 or 0))
  end
  if s.epoch > 0 then
    local recovery = format('%d %d %d %d', s.epoch, s.lostAfter, s.recoveryEndsAt, s.isRestorable and 1 or 0)
    if recovery ~= s.recovery or not s.phase then bufferField(s, 'recovery', recovery) end
  end
  if not s.count then bufferField(s, 'stamp', formatInt(s.stamp)) end
  saveObject(s, phase)
end

local function storeHeader(s, countText, hasWaiters)
  local isSteady = s.ttl < 0 and s.idle <= 0 and s.server == serverId and s.recoveryEndsAt <= now
    and not (s.hasMetadata or s.isRestorable or s.scheduler and s.scheduler.isBusy)
  local contention = updateContention(s, s.header and s.header.contention, hasWaiters, isSteady)
  local total, expiresAt = s.hasLeases and s.count + s.held or 0, s.ttl >= 0 and now + s.ttl or 0
  local foreignHeld, last = math.min(s.foreignHeld, s.held - s.withheld), s.header
  local isUnchanged = last and last.generation == s.generation and last.version == s.version and last.total == total
    and last.initial == s.initial and last.idle == s.idle and last.expiresAt == expiresAt and last.epoch == s.epoch
    and last.foreignHeld == foreignHeld and last.contention == contention
    and last.hasScheduler == s.hasScheduler and last.tenantLimit == s.tenantLimit
    and last.withheld == s.withheld and last.resourcesVersion == s.resourcesVersion and last.isExclusive == s.isExclusive
  local settings = isUnchanged and last.text or format('%d %d %d %d %d %d %d %d %s', s.generation, s.version, total,
    s.initial, s.idle, expiresAt, s.epoch, foreignHeld, contention)
    .. (s.hasScheduler and format(' %d %d %d %d', s.tenantLimit, s.withheld, s.resourcesVersion, s.isExclusive and 1 or 0) or '')
  local stampText = formatStamp(s.stamp)
  local header = formatHeader(stampText, format('%016d', s.grantCount), countText, settings, s.server)
  if header ~= s.headerText or not s.phase then call('SET', s.headerKey, header) end
  return stampText .. ' ' .. settings
end

-- Returns the stamp and the settings, or nil if the header is not stored.
local function storeSemaphore(s, hasWaiters)
  local countText = s.count and formatInt(s.count)
  if s.count then
    if s.idle > 0 then
      --#include semaphore/idle_expiry
      applyIdleExpiry(s, hasWaiters)
    end
    if s.count ~= s.loadedCount then call('SET', s.countKey, countText, 'KEEPTTL') end
    if s.isTTLChanged then setKeyExpiry(s, 0, s.countKey) end
  end
  if s.hasMetadata and s.held == 0 then
    call('UNLINK', s.metadataKey)
    s.hasMetadata = false
  end

  local phase = not s.count and 'absent' or s.ttl < 0 and 'lasting' or 'expiring'
  local isExpiryChanged = phase ~= s.phase or phase == 'expiring' or s.isTTLChanged
  if s.count and s.hasLeases and isExpiryChanged then setKeyExpiry(s, 0, s.leasesKey) end
  -- Only reading a name, or finding it missing, leaves no key behind.
  local isUsed = s.epoch > 0 or not s.isReadOnly and (s.count or hasWaiters or s.deletedAt > 0)
  if not (s.isRecorded or isUsed) then return end

  storeFields(s, phase)
  local snapshot = s.count and storeHeader(s, countText, hasWaiters)
  if isExpiryChanged or hasWaiters and not s.count then
    setKeyExpiry(s, RETENTION_MS, s.stateKey, s.headerKey, s.queueKey, s.metadataKey)
    if s.hasScheduler then setKeyExpiry(s, RETENTION_MS, KEYS[s.keyIndex + 8], KEYS[s.keyIndex + 9]) end
  end
  return snapshot
end

-- Returns the state, reconciled with what has happened to the keys since the last batch; or nil
-- and a reason to refuse.
local function loadSemaphore(k, a, countText, headerText)
  local s, reason = readState(k, a, countText, headerText)
  if not s then return nil, reason end
  s.store = storeSemaphore
  openQueueIfInUse(s)
  local header = s.header
  local isUnchanged = header and s.phase and not s.isRestorable
    and s.count == header.count and s.knownStamp <= header.stamp and header.server == s.server
    and (not s.hasLeases or s.count + s.held == header.total
      and (s.knownSettings == header.text or (s.knownSettings:match('^%d+ (%d+)') or 0) + 0 <= s.version))
  if not isUnchanged then
    --#include semaphore/recovery
    reconcileState(s)
  end
  if s.hasScheduler or s.resourcesVersion > 0 or s.sessionText ~= '' then openScheduler(s) end

  s.recoveryMs = math.max(s.recoveryEndsAt - now, ARGV[4] + 0)
  s.isRecovering = s.recoveryMs > 0
  return s
end
