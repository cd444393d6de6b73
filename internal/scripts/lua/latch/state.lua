-- Loads and stores the state of one batch on a latch.
--
-- A generation lasts from setting the count until it opens or is aborted, and is
-- identified by the stamp at its start. A waiter keeps its generation, so it learns
-- how that one ended even if others have followed.
--
-- After those of object.lua, a batch has the keys
--   7  hash of waiting clients: "<deadline> <waiters> <since>"
--   8  set of the ids that have counted down in this generation
--   9  sorted set of "<open or absent> <run>", scored by when it expires
--   10 sorted set of "<0 if pending, or 1><participant>", all with the score 0
--
-- State fields
--   round     "<generation> <first known> <last opened> <count> <expiry> <initial count>"
--             the initial count is -1 for a generation that another program began
--   lost      the latest generations that were aborted
--   run       the run that the generation belongs to
--   vanished, vanishedRun  the last generation whose count was removed by another
--             program or by eviction, and its run
--   countedGeneration  the last generation in which an id counted down
--   participants  "<generation> <known> <pending> <added> <undeclared> <digest>": the size
--             of key 10, how many of those are pending, how many came by add, how many of
--             the initial list are still to be declared, and that list's digest
--   failure   "<generation> <its count then> <reason in hex>" of the last one that failed
--   failedRun that generation's run, once another has replaced it
--   history, e<n>  see history.lua
--#require common/object_storage

local HOUR_MS, DAY_MS = 3600000, 86400000
local MAX_COUNT = 2 ^ 53 - 1

-- Results that only a latch has; see ReadLatchResult in the schema package.
local FAILED, MISSING_CHUNK, SKIPPED, ALREADY_OPEN, COUNT_OVERFLOW = '-1 ', '-2 ', '-3 0', '-4 0', '-5 0'

local function newParticipants(undeclared, digest)
  return {known = 0, pending = 0, added = 0, undeclared = undeclared, digest = digest}
end

local function parseParticipants(text, currentGeneration)
  local generation, known, pending, added, undeclared, digest = (text or ''):match('(%d+) (%d+) (%d+) (%d+) (%d+) (%x*)')
  if not generation or generation + 0 ~= currentGeneration then return newParticipants(0, '') end
  return {known = known + 0, pending = pending + 0, added = added + 0, undeclared = undeclared + 0, digest = digest}
end

local function isFailed(l) return l.count and l.generation == l.failedGeneration end

-- Returns the state, or nil and a reason to refuse.
local function loadLatch(k, a, countText)
  local l = {waitersKey = KEYS[k + 6], countedKey = KEYS[k + 7], runsKey = KEYS[k + 8], participantsKey = KEYS[k + 9]}
  local fields, reason = loadObject(l, k, a, countText, 'round', 'lost', 'run', 'vanished', 'countedGeneration',
    'participants', 'failure', 'failedRun')
  if not fields then return nil, reason end
  local round = {(fields[4] or '0 0 0 0 0 0'):match('(%d+) (%d+) (%d+) (%d+) (%d+) (%S+)')}
  l.generation, l.firstKnown, l.lastOpened = round[1] + 0, round[2] + 0, round[3] + 0
  l.storedCount, l.expiry, l.initial = round[4] + 0, round[5] + 0, round[6] + 0
  l.aborted, l.run, l.vanished = fields[5] or '', fields[6] or '', (fields[7] or 0) + 0
  l.loadedRun, l.countedGeneration = l.run, (fields[8] or 0) + 0
  l.participants, l.failedRun, l.retentionMs = parseParticipants(fields[9], l.generation), fields[11] or '', HOUR_MS
  if fields[10] then
    local generation, reason = fields[10]:match('(%d+) %d+ (%x+)')
    l.failedGeneration, l.failureReason = generation + 0, reason
  end
  -- How the last generation ended, if it has.
  l.outcome = (l.phase == 'open' or l.phase == 'absent') and l.phase or nil
  return l
end

-- A latch's history outlasts its opening, but not its deletion or expiry.
local function clearHistoryIfAbsent(l)
  if l.outcome ~= 'absent' or not l.isGenerationChanged then return end
  --#include common/history
  clearHistory(l)
end

local function storeLatch(l)
  if l.count and l.count ~= l.loadedCount then call('SET', l.countKey, formatInt(l.count), 'KEEPTTL') end
  if l.count and l.isTTLChanged then setKeyExpiry(l, 0, l.countKey) end
  if not l.phase and (l.isReadOnly or l.generation == 0) then return end

  local phase = l.outcome or l.ttl < 0 and 'lasting' or 'expiring'
  bufferField(l, 'round', format('%d %d %d %d %d %d', l.generation, l.firstKnown, l.lastOpened, l.count or 0,
    l.ttl >= 0 and now + l.ttl or 0, l.initial))
  if l.isGenerationChanged then
    bufferField(l, 'stamp', formatInt(l.stamp))
    bufferField(l, 'lost', l.aborted)
    bufferField(l, 'vanished', formatInt(l.vanished))
  end
  if l.run ~= l.loadedRun then bufferField(l, 'run', l.run) end
  local p = l.participants
  if p.isChanged then
    bufferField(l, 'participants', format('%d %d %d %d %d %s', l.generation, p.known, p.pending, p.added, p.undeclared, p.digest))
  end
  clearHistoryIfAbsent(l)
  saveObject(l, phase)

  if l.isGenerationChanged or phase ~= l.phase or phase == 'expiring' then
    setKeyExpiry(l, phase == 'open' and l.retentionMs or RETENTION_MS, l.stateKey, l.countedKey, l.participantsKey)
    if phase == 'absent' or phase == 'expiring' then
      setKeyExpiry(l, RETENTION_MS, l.runsKey)
    else
      call('PEXPIREAT', l.runsKey, formatInt(now + DAY_MS))
    end
  end
end
