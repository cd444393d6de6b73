-- Loads and stores only what the frequent operations need, while the header says that the
-- semaphore is steady. They change no setting except the contention, so the settings stay text.
--#require semaphore/operations

local function hasOnlyFrequentOperations(index, last)
  while index <= last do
    local name = ARGV[index]
    local isFrequent = name == 'acquire' or name == 'release' or name == 'add' or name == 'try' or name == 'renew'
      or name == 'ensure' and ARGV[index + 3] == '0' and ARGV[index + 4] == '-1' and ARGV[index + 5] == ''
    if not isFrequent then return false end
    index = index + 2 + ARGV[index + 1]
  end
  return true
end

-- Returns the stamp and the settings.
local function storeSteadyState(s, hasWaiters)
  local stampText, grantsText, settings, previousContention, terms = unpack(s.steadyTexts)
  if s.hasMetadata then bufferField(s, 'terms', terms:sub(1, -2) .. '1') end
  flushChanges(s)
  local contention, hasNewStamp = updateContention(s, previousContention, hasWaiters, not s.hasMetadata), s.stamp ~= stampText + 0
  settings = settings .. contention
  if hasNewStamp then stampText = formatStamp(s.stamp) end
  if s.grantCount > 0 then grantsText = format('%016d', tonumber(grantsText, 10) + s.grantCount) end
  if hasNewStamp or s.count ~= s.loadedCount or contention ~= previousContention then
    local countText = formatInt(s.count)
    call('MSET', s.countKey, countText, s.headerKey, formatHeader(stampText, grantsText, countText, settings, serverId))
  end
  return stampText .. ' ' .. settings
end

-- Returns nil, and writes nothing, unless every key agrees with the header and with the sender.
local function loadSteadyState(k, a, last, countText, header)
  if not (header and ARGV[4] == '0' and ARGV[a + 9] == '' and hasOnlyFrequentOperations(a + 10, last)) then return nil end
  -- This matches only without a scheduler, and while Redisson holds no lease.
  local stampText, grantsText, headerCount, settings, total, contention, server =
    header:match('^(%d+) (%d+) (%S+) (%d+ %d+ (%S+) %S+ %S+ 0 %d+ 0 )([13]) (%S*)$')
  if headerCount ~= countText or server ~= serverId then return nil end
  local count, stamp, owner, knownSettings = countText + 0, stampText + 0, ARGV[a + 4], ARGV[a + 7]
  if ARGV[a + 6] + 0 > stamp or knownSettings ~= '' and knownSettings:sub(1, -2) ~= settings then return nil end

  local identity, terms, queueSummary, yield, ownEntry = unpack(call('HMGET', KEYS[k + 4], 'object', 'terms', 'waiting', 'yield', ARGV[a + 2]))
  local deletedAt = identity == ARGV[a] and terms and terms:match('^(%d+) .* 0$')
  if not deletedAt or deletedAt + 0 > stamp or call('PTTL', KEYS[k]) ~= -1 then return nil end
  local held = owner ~= '' and call('ZCARD', KEYS[k + 3]) or 0
  if owner ~= '' and count + held ~= total + 0 or isQueueKeyLost(KEYS[k + 6], queueSummary) then return nil end

  local s = {
    steadyTexts = {stampText, grantsText, settings, contention, terms}, store = storeSteadyState,
    countKey = KEYS[k], headerKey = KEYS[k + 1], leasesKey = KEYS[k + 3], stateKey = KEYS[k + 4], broadcastChannel = KEYS[k + 5],
    queueKey = KEYS[k + 6], metadataKey = KEYS[k + 7], redissonChannel = ARGV[a + 1], streamId = ARGV[a + 2],
    owner = owner, hasLeases = owner ~= '', isSubscribed = ARGV[a + 5] == '1', waitList = ARGV[a + 8],
    queueSummary = queueSummary, yield = yield, ownEntry = ownEntry, phase = 'lasting', changes = {},
    count = count, loadedCount = count, stamp = stamp, held = held, deletedAt = deletedAt + 0,
    generation = owner == '' and settings:match('^%d+') + 0,
    grantCount = 0, -- of this batch alone
    ttl = -1, foreignHeld = 0, grantedPermits = 0, yieldEndsAt = 0, queue = false, pollAt = false,
  }
  openQueueIfInUse(s)
  return s
end
