-- Beginning and ending a latch's generations and runs.
--#require common/events
--#require latch/state

local MAX_ABORTED = 32

-- Publishes '0' when the latch opens and '1' for any other change, as Redisson does.
local function publishChange(l, message)
  if isSharded and l.countKey:find('{', 1, true) then
    -- Redisson's channel for a name with a hash tag is in another slot.
    publish(l.broadcastChannel, message)
  else
    publishToRedisson(l.redissonChannel, l.headerKey, message)
  end
end

local function beginGeneration(l, count)
  l.generation, l.count, l.initial, l.outcome, l.isGenerationChanged = allocateStamps(l, 1), count, count, nil, true
  if l.firstKnown == 0 then l.firstKnown = l.generation end
  l.participants = newParticipants(0, '')
  call('UNLINK', l.participantsKey)
end

local function recordAborted(l)
  l.aborted = l.aborted .. formatInt(l.generation) .. ' '
  if #l.aborted > MAX_ABORTED * 17 then
    l.firstKnown = l.aborted:match('^%d+') + 1
    l.aborted = l.aborted:match('^%d+ (.*)')
  end
end

local function recordRun(l, run, outcome, retentionMs)
  for _, expired in ipairs(call('ZRANGEBYSCORE', l.runsKey, '0', formatInt(now), 'LIMIT', '0', '8')) do
    call('ZREM', l.runsKey, expired)
  end
  call('ZREM', l.runsKey, 'open ' .. run, 'absent ' .. run)
  call('ZADD', l.runsKey, formatInt(now + retentionMs), outcome .. ' ' .. run)
end

-- outcome is 'open' or 'absent'. senderLabel is nil for what another program did.
local function recordOutcome(l, outcome, runRetentionMs, senderLabel)
  if outcome == 'open' and l.outcome ~= 'open' then recordEvent(l, 'opened', l.run ~= '' and 'run ' .. l.run or '', senderLabel or '') end
  l.outcome, l.isGenerationChanged, l.retentionMs = outcome, true, HOUR_MS
  if outcome == 'open' then l.lastOpened = l.generation else recordAborted(l) end
  if l.run ~= '' then
    recordRun(l, l.run, outcome, runRetentionMs)
    l.run, l.retentionMs = '', runRetentionMs
  end
  call('UNLINK', l.countedKey, l.waitersKey)
  -- An open latch keeps its participants, to recognize a repeated add.
  if outcome ~= 'open' then call('UNLINK', l.participantsKey) end
end

local function endGeneration(l, outcome, runRetentionMs)
  recordOutcome(l, outcome, runRetentionMs, label)
  call('UNLINK', l.countKey)
  l.count, l.loadedCount, l.ttl = nil, nil, -1
  publishChange(l, outcome == 'open' and '0' or '1')
end

local function setFailedRun(l, run)
  l.failedRun = run
  bufferField(l, 'failedRun', run)
end

-- Begins a generation in place of any current one. See batch.lua for setup.
local function setCount(l, count, setup)
  -- At maxmemory Redis refuses only a script's first write, and never a removal.
  call('SET', l.countKey, formatInt(count), 'KEEPTTL')
  clearHistoryIfAbsent(l)
  if isFailed(l) then setFailedRun(l, l.run ~= setup.run and l.run or '') end
  -- The replaced run is kept for a day, so that a late participant can't replace the new one.
  if l.count then endGeneration(l, 'absent', DAY_MS) end
  call('UNLINK', l.countedKey) -- it remains if only the state was lost
  beginGeneration(l, count)
  l.run = setup.run
  recordEvent(l, 'created', format('count %d', count) .. (l.run ~= '' and ', run ' .. l.run or ''))
  if count == 0 then return endGeneration(l, 'open', DAY_MS) end
  if setup.ttl > 0 then l.ttl, l.isTTLChanged = setup.ttl, true end
  if setup.digest ~= '' then l.participants = newParticipants(setup.count, setup.digest) end
  publishChange(l, '1')
end

-- Redisson takes a missing count for open, and deletes one that reaches zero. So a failed
-- latch keeps its count, at a value that Redisson's count-downs can't use up.
local function failGeneration(l, reason)
  bufferField(l, 'failure', format('%d %d %s', l.generation, l.count, reason))
  recordEvent(l, 'failed', (reason:gsub('%x%x', function(digits) return string.char(tonumber(digits, 16)) end)))
  setFailedRun(l, '')
  l.failedGeneration, l.failureReason, l.count = l.generation, reason, MAX_COUNT
  call('UNLINK', l.waitersKey)
  publishChange(l, '1')
end

-- Accounts for what Redisson, expiry or eviction has done since the last batch.
local function reconcileLatch(l)
  local isCounting = l.phase and not l.outcome
  if isCounting and l.generation == l.failedGeneration and (l.count or 0) < MAX_COUNT / 2 then
    recordOutcome(l, 'absent', RETENTION_MS)
  elseif isCounting and not l.count and l.expiry > 0 and l.expiry <= now then
    recordOutcome(l, 'absent', RETENTION_MS)
  elseif isCounting and not l.count then
    -- Redisson opens a latch by deleting its count. Waiters check that against its message.
    local mayBeEvicted = flags:find('k') or isEvictable and l.expiry > 0
    l.vanished = l.generation
    bufferField(l, 'vanishedRun', l.run)
    recordOutcome(l, mayBeEvicted and 'absent' or 'open', mayBeEvicted and RETENTION_MS or DAY_MS)
  elseif isCounting and l.count > l.storedCount then
    -- Redisson has opened or deleted it, and set it again.
    l.vanished = l.generation
    recordOutcome(l, 'open', DAY_MS)
  end
  if l.count and (l.outcome or not l.phase) then
    local hadParticipants = not l.phase and l.count < MAX_COUNT / 2 and call('ZCARD', l.participantsKey) > 0
    beginGeneration(l, l.count)
    l.initial = -1 -- it may have been counted down already
    -- The state was lost, so a repeated add would count twice, and the latch would never open.
    if hadParticipants then endGeneration(l, 'absent', RETENTION_MS) end
  end
  if l.count and l.count <= 0 then endGeneration(l, 'open', DAY_MS) end
  local known = l.participants.known
  if l.count and known > 0 and not isFailed(l) and call('ZCARD', l.participantsKey) ~= known then
    -- The participants were lost, so an id that isn't one could open the latch early.
    endGeneration(l, 'absent', RETENTION_MS)
  end
end

-- Replaces the outcome that was inferred for a vanished count by what a waiter saw.
local function correctOutcome(l, generation, outcome)
  if generation ~= l.vanished or generation ~= l.generation then return end
  l.run, l.vanished = call('HGET', l.stateKey, 'vanishedRun') or '', 0
  if outcome == 'absent' and l.lastOpened == generation then l.lastOpened = generation - 1 end
  recordOutcome(l, outcome, outcome == 'open' and DAY_MS or RETENTION_MS)
end

-- Returns nil if the latch is counting for run; its outcome, if it has ended; 'first' if
-- the caller is to set the latch for it; or why it can't begin.
local function joinRun(l, run, isReadOnly)
  if run == l.run then return end
  for _, outcome in ipairs({'open', 'absent'}) do
    local expiry = call('ZSCORE', l.runsKey, outcome .. ' ' .. run)
    if expiry and expiry + 0 > now then return outcome == 'absent' and run == l.failedRun and 'failed' or outcome end
  end
  if growthError then return 'denied' end
  if l.count and l.run == '' and not isFailed(l) then
    l.run = run
    return
  end
  return l.count and isReadOnly and 'taken' or 'first'
end
