-- When waiting clients must poll, for the FIFO queue and the scheduler alike.
--#require semaphore/state

-- Returns until when no client is taken for dead. Clients can't poll or subscribe while
-- the server is down, so they get time to return.
local function getGraceEnd(s, graceEndsAt, writtenAt)
  local isAfterOutage = s.header and s.header.server ~= s.server or now - writtenAt > HEARTBEAT_MS and flags:find('o')
  return isAfterOutage and now + HEARTBEAT_MS or graceEndsAt
end

-- Has waiters poll when a lease or the count expires, or a client times out, before their
-- next heartbeat. q has reapAt, and alarmAt, the last expiry that was broadcast.
local function schedulePolls(s, q, hasOtherWaiters, hasOwnWaiters)
  local expiry = s.nextWrittenExpiry
  if expiry and hasOtherWaiters and (q.alarmAt <= now or expiry < q.alarmAt) then
    q.alarmAt = expiry
    publish(s.broadcastChannel, '')
  end
  if q.reapAt <= now then schedulePoll(s, now) end
  if not hasOwnWaiters then return end
  schedulePoll(s, math.min(q.reapAt, s.nextExpiry or NEVER, expiry or NEVER, q.alarmAt > now and q.alarmAt or NEVER))
  if s.count and s.ttl >= 0 then schedulePoll(s, now + s.ttl + 1) end
end
