-- A generation's participants: the ids that its count waits for.
--
-- A latch that is set with a list of them has its whole count at once, but a long list
-- is declared in chunks. Any client with the same list can send the next one.
--#require latch/generations

local PENDING, DONE = '0', '1'

-- Returns the part of the count that belongs to no participant. Redisson's count-downs
-- can take it below zero.
local function getUnassignedCount(l)
  return l.count - l.participants.pending - l.participants.undeclared
end

-- Returns those of the distinct ids from ARGV[first] to ARGV[last] that aren't participants.
local function findNewIds(l, first, last)
  if l.participants.known == 0 then return {unpack(ARGV, first, last)} end
  local members, newIds = {}, {}
  for i = first, last do
    members[#members + 1] = PENDING .. ARGV[i]
    members[#members + 1] = DONE .. ARGV[i]
  end
  local scores = call('ZMSCORE', l.participantsKey, unpack(members))
  for i = 0, last - first do
    if not scores[2 * i + 1] and not scores[2 * i + 2] then newIds[#newIds + 1] = ARGV[first + i] end
  end
  return newIds
end

-- Each id adds one to the count. One that has counted down already isn't pending, so
-- that restores the unassigned count that it used.
local function insertParticipants(l, newIds)
  if #newIds == 0 then return end
  local p, hasCounted, entries = l.participants, call('SMISMEMBER', l.countedKey, unpack(newIds)), {}
  for i, id in ipairs(newIds) do
    entries[2 * i - 1], entries[2 * i] = '0', (hasCounted[i] == 1 and DONE or PENDING) .. id
    p.pending = p.pending + 1 - hasCounted[i]
  end
  call('ZADD', l.participantsKey, unpack(entries))
  p.known, p.isChanged, l.count = p.known + #newIds, true, l.count + #newIds
end

local function addParticipants(l, first, last)
  local newIds = findNewIds(l, first, last)
  if #newIds > 0 and growthError then return growthError end
  if #newIds > MAX_COUNT - l.count then return COUNT_OVERFLOW end
  insertParticipants(l, newIds)
  l.participants.added = l.participants.added + #newIds
  return '0 0'
end

-- Takes the next chunk of the list that the count was set for.
local function declareParticipants(l, first, last)
  local p, chunkSize = l.participants, last - first + 1
  l.count, p.undeclared, p.isChanged = l.count - chunkSize, p.undeclared - chunkSize, true
  insertParticipants(l, findNewIds(l, first, last))
  if l.count <= 0 then endGeneration(l, 'open', DAY_MS) end
end

-- Returns the offset of the next chunk, if the latch lacks part of setup's list.
local function findMissingChunk(l, setup)
  local p = l.participants
  return l.count and p.undeclared > 0 and p.digest == setup.digest and not isFailed(l) and setup.count - p.undeclared
end

local function recordCounted(l, id)
  if l.countedGeneration ~= l.generation then
    l.countedGeneration = l.generation
    bufferField(l, 'countedGeneration', formatInt(l.generation))
  end
  return call('SADD', l.countedKey, id)
end

-- Returns false if id is no participant, and no count is left for others.
local function countDownOnce(l, id)
  local p = l.participants
  if p.known > 0 then
    if call('ZREM', l.participantsKey, PENDING .. id) == 1 then
      call('ZADD', l.participantsKey, '0', DONE .. id)
      p.pending, p.isChanged = p.pending - 1, true
    elseif p.undeclared > 0 then
      -- It counts when its chunk arrives, and never if it isn't in the list.
      p.known, p.isChanged = p.known + call('ZADD', l.participantsKey, '0', DONE .. id), true
      recordCounted(l, id)
      return true
    elseif getUnassignedCount(l) <= 0 then
      return call('SMISMEMBER', l.countedKey, id)[1] == 1
    end
  end
  l.count = l.count - recordCounted(l, id)
  return true
end

-- Returns how many of the count-downs are refused.
local function countDownUnassigned(l, countDowns)
  local accepted = countDowns
  if getUnassignedCount(l) < l.count then accepted = math.min(countDowns, math.max(getUnassignedCount(l), 0)) end
  l.count = l.count - accepted
  return countDowns - accepted
end
