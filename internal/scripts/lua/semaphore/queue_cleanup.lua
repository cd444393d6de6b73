-- Removes dead clients from the queue, and repairs one that has lost a key.
--#require semaphore/queue

local MAX_REAPED_CLIENTS = 200

-- Removes every client, and has each send its wait list again.
local function resetQueue(s, q, removesOwnWaiters)
  call('UNLINK', s.stateKey, s.queueKey)
  s.changes, s.phase, s.ownEntry = {}, nil, nil
  q.otherClients, q.otherWaiters, q.otherPermits = 0, 0, 0
  if removesOwnWaiters then q.waiters, q.permits, q.groups = 0, 0, '' end
  publish(s.broadcastChannel, '')
end

local function reapDeadClients(s, q)
  if q.graceEndsAt > now then
    q.reapAt = q.graceEndsAt
    return
  end
  for _, member in ipairs(call('ZRANGEBYSCORE', s.queueKey, '0', formatInt(now), 'LIMIT', '0', formatInt(MAX_REAPED_CLIENTS))) do
    local client = member:sub(1, -2)
    if client ~= s.streamId then removeClient(s, q, client, call('HGET', s.stateKey, client)) end
  end
  local first = call('ZRANGE', s.queueKey, '0', '1', 'WITHSCORES')
  local deadline = first[first[1] == s.streamId .. '!' and 4 or 2]
  q.reapAt = math.min(deadline and deadline + 0 or NEVER, now + CLIENT_TIMEOUT_MS)
end
