-- Assigns free permits to the head of the queue. The sender's waiters are granted
-- theirs, and other clients are notified to poll, so a grant always arrives in the
-- reply to its owner's own batch. queue.lua has the stored format.
--#require semaphore/queue
--#require semaphore/notify_client

local FIRST_PAGE_SIZE, MAX_CLIENTS = 4, 64

-- Returns a cursor on the group at index of a client's entry, or nil after its last group.
local function readGroup(client, entry, index)
  local _, last, rank, id, permits, waiters, ttl, fairness = entry:find('^(%d+) (%d+) (%d+) (%d+) (%d+) (%d) ', index)
  return last and {
    client = client, entry = entry, nextIndex = last + 1,
    rank = rank + 0, id = id, permits = permits + 0, waiters = waiters + 0, ttl = ttl, fairness = fairness,
  }
end

-- Returns an iterator over cursors on the other clients' entries, by first rank. It
-- reads pageSize clients at first. After the last it returns nil, or false if there
-- may be more than MAX_CLIENTS.
local function iterateOtherClients(s, q, pageSize)
  local clients, entries, i, offset, hasMore = {}, nil, 0, 0, q.otherClients > 0
  return function()
    while i < #clients or hasMore do
      if i == #clients then
        if offset >= MAX_CLIENTS then return false end
        local size = math.min(math.max(3 * offset, pageSize), MAX_CLIENTS - offset)
        clients = call('ZRANGEBYSCORE', s.queueKey, MIN_RANK, '+inf', 'LIMIT', formatInt(offset), formatInt(size))
        i, offset, hasMore = 0, offset + size, #clients == size
        if not clients[1] then return nil end
        entries = call('HMGET', s.stateKey, unpack(clients))
      end
      i = i + 1
      local entry = clients[i] ~= s.streamId and entries[i]
      local cursor = entry and readGroup(clients[i], entry, entry:match('^%d+ %d+ ()'))
      if cursor then return cursor end
    end
  end
end

-- Takes the permits of the sender's groups, with one command for neighbours that are alike.
local function grantOwnGroups(s, q, grants)
  local first = 1
  while grants[first] do
    local last, callCount, permits, ttl = first, grants[first][2], grants[first][3], grants[first][4]
    while grants[last + 1] and grants[last + 1][3] == permits and grants[last + 1][4] == ttl do
      last = last + 1
      callCount = callCount + grants[last][2]
    end
    local token = grantPermits(s, permits, callCount, ttl + 0)
    for i = first, last do
      q.grants = q.grants .. format(' %s %d %d', grants[i][1], grants[i][2], token)
      token = token + grants[i][2]
    end
    q.waiters, q.permits, q.grantCount = q.waiters - callCount, q.permits - callCount * permits, q.grantCount + last - first + 1
    first = last + 1
  end
end

-- Notifies the cursor's client, unless it has been, and reports whether it is connected.
local function notifyCursor(s, q, cursor, fits)
  local client, entry = cursor.client, cursor.entry
  if q.notified[client] or entry:sub(1, 1) == '1' then return true end
  if not notifyClient(s, client, fits, entry:sub(2, 2) == '1' and q.graceEndsAt <= now) then return false end
  if fits then
    q.notified[client] = true
    bufferField(s, client, markNotified(entry))
  end
  return true
end

-- Merges the clients' groups by rank, as far as the count goes. A group that doesn't fit
-- blocks the fair ones behind it. Returns the permits that are left over, or nil if it
-- removed a client and must start again.
--
-- It adds the sender's grants to own.grants as {id, waiters, permits each, TTL}. The
-- sender's groups before own.restIndex are replaced by own.waitingGroups.
local function assignPermits(s, q, own)
  local free, isBlocked, ownPermits = s.count, false, s.grantedPermits
  local nextClient = iterateOtherClients(s, q, math.min(free + (s.ownEntry and 1 or 0), FIRST_PAGE_SIZE))
  local cursors, newest = {readGroup(false, q.groups, 1)}, nil
  while free > 0 do
    -- The clients without a cursor start after the first group of the newest one.
    if not newest then
      newest = nextClient()
      if newest == false then return isBlocked and free or 0 end
      cursors[#cursors + 1] = newest
    end
    local index = 1
    for i = 2, #cursors do
      if cursors[i].rank < cursors[index].rank then index = i end
    end
    local head = cursors[index]
    if not head then break end

    q.stepsLeft = q.stepsLeft - 1
    if q.stepsLeft < 0 and isBlocked then break end
    if q.stepsLeft < 0 or not head.client and ownPermits >= CHUNK_SIZE then
      schedulePoll(s, q.stepsLeft < 0 and not own.grants[1] and now + 20 or now)
      return 0
    end
    local permits = head.permits
    local n = isBlocked and head.fairness == '0' and 0 or math.min(head.waiters, math.floor(free / permits))
    if not head.client then
      if s.hasLeases and n * permits > CHUNK_SIZE then
        n = math.ceil(CHUNK_SIZE / permits)
        schedulePoll(s, now)
      end
      if n > 0 then own.grants[#own.grants + 1] = {head.id, n, permits, head.ttl} end
      if n < head.waiters then
        own.waitingGroups = own.waitingGroups .. formatGroup(head.rank, head.id, permits, head.waiters - n, head.ttl, head.fairness)
      end
      own.restIndex, ownPermits = head.nextIndex, ownPermits + (s.hasLeases and n * permits or 0)
    elseif (n > 0 or not isBlocked) and not notifyCursor(s, q, head, n > 0) then
      removeClient(s, q, head.client, head.entry)
      q.stepsLeft = q.stepsLeft - 10
      return nil
    end
    free = free - n * permits
    if n < head.waiters then
      if not q.hasNonFair then break end
      isBlocked = true
    end
    if head == newest then newest = nil end
    if free == 0 then break end
    local following = readGroup(head.client, head.entry, head.nextIndex)
    if following then cursors[index] = following else table.remove(cursors, index) end
  end
  return free
end

-- Returns the permits that are free and reserved for nobody.
local function grantWaiters(s, q)
  q.notified = q.notified or {}
  local own, unreserved
  repeat
    own = {grants = {}, waitingGroups = '', restIndex = 1}
    unreserved = assignPermits(s, q, own)
  until unreserved
  if own.grants[1] then
    q.groups = own.waitingGroups .. q.groups:sub(own.restIndex)
    grantOwnGroups(s, q, own.grants)
  end
  return unreserved
end
