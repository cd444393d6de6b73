-- The release of one permit by a client without waiters, while the count is zero and only
-- fair requests wait. The permit is then for the head of the queue, so the script notifies
-- that client, whose poll does the rest. In any other state the release goes to the full script.
--
-- A batch is a release as in uncontended_batch.lua, with the first seven keys of full.lua.
--#require semaphore/formats
--#require semaphore/notify_client
--#require semaphore/redisson_waiters

local KEYS_PER_BATCH, HAS_WAITERS = 7, true

local function planChanges(k, a, count)
  local s = {headerKey = KEYS[k + 1], broadcastChannel = KEYS[k + 5], redissonChannel = ARGV[a + 4]}
  local head = count == 1 and call('ZRANGEBYSCORE', KEYS[k + 6], MIN_RANK, '+inf', 'LIMIT', '0', '1')[1]
  -- The dedup key ends in the sender's id. An entry of its own is left from a failure.
  if not head or KEYS[k + 2]:sub(-#head) == head then return nil end
  local entry, summary, yield = unpack(call('HMGET', KEYS[k + 4], head, 'waiting', 'yield'))
  local isFair = entry and summary and summary:sub(-1) == '0'
  if not isFair or yield or mayMissRedisson() or isRedissonWaiting(s) or not notifyClient(s, head, true, true) then return nil end
  return function()
    call('HSET', KEYS[k + 4], head, markNotified(entry))
    return ''
  end
end

--#require semaphore/uncontended_batch
