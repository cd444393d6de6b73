-- The script for any batch on a latch.
--
-- After those of object.lua, a batch has the arguments
--   5  the generation that the sender waits on; 0 for none
--   6  the number of its waiters
--   7  for how many ms it has had some
--   then operations: the name, the number of arguments, the handle's setup, and
--     down     count-downs, id that counts once ('' for none) -> how many are refused
--     wait     waiters, isMissingOpen
--     set      count, the first chunk of participants         -> 1 if it was set
--     declare  offset, isReadOnly, a chunk of participants
--     add      ids
--     fail     reason in hex
--     count                                                   -> the count
--     expire   TTL in ms; -1 removes it
--     correct  generation, 1 if it opened
--     delete
--
-- A setup is the run ('' for none), the initial count, the initial TTL in ms (0 for none)
-- and the digest of the initial participants ('' for none). An operation that needs them
-- declared gives MISSING_CHUNK, and those after it SKIPPED, so that they stay in order.
--
-- The result of wait is the generation to wait on, or 0 if the latch is open. The
-- reply has each operation's result, then a result of wait for the sender's generation,
-- 1 if that one's count vanished, the count, how many participants were added to it, and
-- the ms until it expires (-1 for never).
--#require common/preflight
--#require latch/participants

local function getGenerationResult(l, generation)
  if generation == l.failedGeneration then return FAILED .. l.failureReason end
  if l.count and generation == l.generation then return '0 ' .. formatInt(generation) end
  local hasOpened = generation == l.lastOpened
    or generation >= l.firstKnown and generation < l.lastOpened and not l.aborted:find(formatInt(generation), 1, true)
  return hasOpened and '0 0' or DELETED
end

local function countDown(l, countDowns, id)
  if id ~= '' and l.countedGeneration == l.generation and call('PTTL', l.countedKey) == -2 then
    -- The set of ids was lost, so a repeat would open the latch early.
    endGeneration(l, 'absent', RETENTION_MS)
    return DELETED
  end
  local refused = id == '' and countDownUnassigned(l, countDowns) or countDownOnce(l, id) and 0 or 1
  if l.count <= 0 then endGeneration(l, 'open', DAY_MS) end
  return '0 ' .. formatInt(refused)
end

-- Applies an operation to a latch that has a count.
local function applyToCount(l, name, first, last)
  if name == 'expire' then
    l.ttl, l.isTTLChanged = ARGV[first] + 0, true
    publishChange(l, '1')
  elseif isFailed(l) then
    return name == 'fail' and '0 0' or FAILED .. l.failureReason
  elseif name == 'wait' then
    return l.generation
  elseif name == 'count' then
    return '0 ' .. formatInt(l.count)
  elseif name == 'down' then
    return countDown(l, ARGV[first] + 0, ARGV[first + 1])
  elseif name == 'add' then
    return addParticipants(l, first, last)
  else
    failGeneration(l, ARGV[first])
  end
  return '0 0'
end

-- Returns the result of an operation on a latch or a run that isn't counting.
local function getOutcomeResult(l, outcome, name, setup, first, last)
  if outcome == 'denied' then return growthError end
  if outcome == 'taken' then return '0 ' .. formatInt(setup.count) end
  if outcome == 'failed' then return name == 'fail' and '0 0' or FAILED .. l.failureReason end
  if outcome == 'open' and (name == 'fail' or name == 'add' and #findNewIds(l, first, last) > 0) then return ALREADY_OPEN end
  if name == 'count' or outcome == 'open' then return '0 0' end
  if outcome == 'absent' then return DELETED end
  return name == 'wait' and ARGV[first + 1] == '1' and '0 0' or NOT_FOUND
end

local function requestChunk(l, offset)
  if not offset then return end
  l.isSkipping = true
  return MISSING_CHUNK .. formatInt(offset)
end

local function trySetCount(l, count, setup, first, last)
  if l.count and not isFailed(l) then return requestChunk(l, findMissingChunk(l, setup)) or '0 0' end
  if growthError then return growthError end
  setCount(l, count, setup)
  if first <= last then declareParticipants(l, first, last) end
  return '0 1'
end

local function declareChunk(l, offset, isReadOnly, setup, first, last)
  if offset == 0 and joinRun(l, setup.run, isReadOnly) == 'first' then setCount(l, setup.count, setup) end
  if offset == findMissingChunk(l, setup) then declareParticipants(l, first, last) end
  return requestChunk(l, findMissingChunk(l, setup)) or '0 0'
end

-- Returns a result, or for a wait the generation, which may yet end in this batch.
local function applyOperation(l, name, setup, first, last)
  if l.isSkipping then
    return SKIPPED
  elseif name == 'set' then
    return trySetCount(l, ARGV[first] + 0, setup, first + 1, last)
  elseif name == 'declare' then
    return declareChunk(l, ARGV[first] + 0, ARGV[first + 1] == '1', setup, first + 2, last)
  elseif name == 'correct' then
    correctOutcome(l, ARGV[first] + 0, ARGV[first + 1] == '1' and 'open' or 'absent')
    return '0 0'
  elseif name == 'delete' then
    if not l.count and l.outcome == 'open' then beginGeneration(l, 0) end
    if l.count then endGeneration(l, 'absent', RETENTION_MS) end
    return '0 0'
  end

  local outcome = setup.run ~= '' and joinRun(l, setup.run, name == 'count')
  if outcome == 'first' then
    if setup.digest ~= '' then return requestChunk(l, 0) end
    setCount(l, setup.count, setup)
    outcome = nil
  end
  outcome = outcome or not l.count and (l.outcome or 'unknown')
  if outcome then return getOutcomeResult(l, outcome, name, setup, first, last) end
  return requestChunk(l, findMissingChunk(l, setup)) or applyToCount(l, name, first, last)
end

local function registerWaiters(l, waiters, ageMs)
  call('HSET', l.waitersKey, l.streamId, format('%d %d %d', now + CLIENT_TIMEOUT_MS, waiters, now - ageMs))
  call('PEXPIREAT', l.waitersKey, formatInt(now + CLIENT_TIMEOUT_MS))
  -- Each poll samples a few other clients, so that dead ones don't accumulate.
  local sample = call('HRANDFIELD', l.waitersKey, '3', 'WITHVALUES')
  for i = 1, #sample, 2 do
    if sample[i + 1]:match('^%d+') + 0 <= now then call('HDEL', l.waitersKey, sample[i]) end
  end
end

-- The entries are removed when a generation ends, so the waiters that the sender's entry has
-- beyond remainingWaiters gave up.
local function countTimeouts(l, remainingWaiters)
  local timeouts = (call('HGET', l.waitersKey, l.streamId) or '0 0'):match('^%d+ (%d+)') - remainingWaiters
  if timeouts > 0 then openHistory(l).timeouts = timeouts end
end

local KEYS_PER_BATCH = 10

local function applyBatch(k, a, last, countText)
  local l, reason = loadLatch(k, a, countText)
  if not l then return 'refused', reason end
  local senderGeneration, index = ARGV[a + 4] + 0, a + 7
  -- Waiters poll first, to compare the count with the lowest that they have seen.
  if index <= last and ARGV[4] ~= '0' then return 'recovering', ARGV[4], l.isReadOnly end
  reconcileLatch(l)

  local results, waitersByIndex = {}, {}
  while index <= last do
    local setup = {run = ARGV[index + 2], count = ARGV[index + 3] + 0, ttl = ARGV[index + 4] + 0, digest = ARGV[index + 5]}
    local nextIndex = index + 2 + ARGV[index + 1]
    results[#results + 1] = applyOperation(l, ARGV[index], setup, index + 6, nextIndex - 1)
    waitersByIndex[#results] = ARGV[index] == 'wait' and ARGV[index + 6] + 0
    index = nextIndex
  end
  results[#results + 1] = senderGeneration
  waitersByIndex[#results] = ARGV[a + 5] + 0

  local waiters, isCounting = 0, l.count and not isFailed(l)
  for i, result in ipairs(results) do
    if type(result) == 'number' then
      if isCounting and result == l.generation then waiters = waiters + waitersByIndex[i] end
      results[i] = getGenerationResult(l, result)
    end
  end
  local hasVanished = senderGeneration > 0 and senderGeneration == l.vanished
  if waiters > 0 or senderGeneration > 0 or #results == 1 then
    -- A sender repeats its new waits until it knows how its vanished generation ended.
    if isCounting and not hasVanished then countTimeouts(l, ARGV[a + 5]) end
    if waiters > 0 then registerWaiters(l, waiters, ARGV[a + 6]) else call('HDEL', l.waitersKey, l.streamId) end
  end
  storeLatch(l)

  local added = l.participants.added
  if isCounting and l.loadedCount and (l.count < l.loadedCount or l.participants.isChanged) then
    publish(l.broadcastChannel, format('count %d %d %d', l.generation, l.count, added))
  end
  -- This message follows any zero that Redisson published, so it tells that none was.
  if hasVanished then publish(l.broadcastChannel, format('vanished %d', senderGeneration)) end
  local status = format(' %d %d %d %d', hasVanished and 1 or 0, l.count or 0, added, l.ttl)
  return 'ok', table.concat(results, ' ') .. status, l.isReadOnly
end

--#require common/dedup
