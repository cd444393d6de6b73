-- Sets the count's TTL to the idle expiry, counted from when it stops being in use.
--#require common/object

local function applyIdleExpiry(s, hasWaiters)
  local lastExpiry = s.held > 0 and call('ZRANGE', s.leasesKey, '-1', '-1', 'WITHSCORES')[2]
  local busyUntil = math.max(lastExpiry and lastExpiry + 0 or now, hasWaiters and now + CLIENT_TIMEOUT_MS or now)
  -- A TTL would let a volatile-* policy evict a semaphore that is in use.
  local isPersistent = busyUntil >= NEVER or isEvictable and busyUntil > now
  s.ttl, s.isTTLChanged = isPersistent and -1 or busyUntil - now + s.idle, true
end
