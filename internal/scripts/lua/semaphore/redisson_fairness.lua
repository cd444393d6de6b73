-- Shares permits with Redisson's waiters.
--
-- They are not in the queue, and would never see a permit that passes from one
-- latchkey waiter to the next. So while any is subscribed, a release may yield: the
-- queue pauses until Redisson takes a permit or the time slice ends.
--
-- They also bypass the queue, and more often the more latchkey clients there are.
-- So every permit that they are seen to take postpones the next time slice.
--
-- The state field yield has six numbers
--   endsAt       when the current time slice ends; 0 if there is none
--   count        the count that the last batch of that slice left
--   deficit      permits that latchkey is to release before the next slice
--   backoff      the ms by which the last unused slice postponed the next
--   notBefore    when that backoff ends
--   republishAt  when to publish permits that nobody has claimed; 0 if there are none
--#require semaphore/state

local SLICE_MS, MAX_SLICE_MS, MAX_BACKOFF_MS, REPUBLISH_DELAY_MS = 25, 100, 3200, 100
local PENALTY_PER_YIELD, PENALTY_PER_BYPASS, MAX_DEFICIT = 2, 3, 32

-- Permits that are reserved for a dead client would stay unused while Redisson's
-- waiters block, so they are published after a delay. Returns when that is next due.
local function republishCount(s, republishAt, mayYield)
  if s.yieldEndsAt > 0 or (s.count or 0) <= 0 then return 0 end
  if republishAt > 0 and republishAt <= now then
    publishToRedisson(s.redissonChannel, s.headerKey, formatInt(s.count))
    return 0
  end
  if republishAt == 0 and mayYield then republishAt = now + REPUBLISH_DELAY_MS end
  if republishAt > 0 then schedulePoll(s, republishAt) end
  return republishAt
end

-- Ends a time slice that is over. If mayYield, starts one that is due.
local function updateTimeSlice(s, mayYield, isRedissonWaiting)
  local fields = {(s.yield or '0 0 0 0 0 0'):match('(%d+) (%d+) (%d+) (%d+) (%d+) (%d+)')}
  local endsAt, deficit, backoff, notBefore = fields[1] + 0, fields[3] + 0, fields[4] + 0, fields[5] + 0
  local loadedCount = s.loadedCount or 0

  local taken = fields[2] - math.max(loadedCount, 0)
  if endsAt == 0 then
    if s.isBypassed and not mayYield then deficit = deficit + PENALTY_PER_BYPASS end
  elseif taken > 0 then
    endsAt, deficit, backoff = 0, PENALTY_PER_YIELD * taken, 0
  elseif endsAt <= now then
    -- A subscriber may never take a permit, so unused slices become rare.
    backoff = math.min(math.max(2 * backoff, SLICE_MS), MAX_BACKOFF_MS)
    endsAt, notBefore = 0, now + backoff
  elseif not (mayYield or isRedissonWaiting(s)) then
    endsAt = 0
  end
  deficit = math.min(deficit, MAX_DEFICIT)

  if mayYield and endsAt == 0 then
    deficit = math.max(deficit - (s.count - loadedCount), 0)
    -- A slice may have gone unused because Redisson is slow, so the next is longer.
    if deficit == 0 and notBefore <= now then endsAt = now + math.min(SLICE_MS + 2 * backoff, MAX_SLICE_MS) end
  end

  s.yieldEndsAt = endsAt
  local yield = format('%d %d %d %d %d %d', endsAt, endsAt > 0 and math.max(s.count or 0, 0) or 0, deficit, backoff,
    notBefore, republishCount(s, fields[6] + 0, mayYield))
  if yield ~= s.yield then bufferField(s, 'yield', yield) end
  s.yield = yield
end
