-- The poll of a client whose waiters in the FIFO queue can't be served, because the count is
-- zero. It only moves the client's deadline.
--
-- The script proceeds only if the header has the settings of the client's last reply, the
-- queue has the client, and no lease is about to expire. It then replies "1". Otherwise it
-- replies "0", and the client polls with the full script.
--
-- A batch has the first seven keys of full.lua, and after the arguments of dedup.lua
--   1  the settings
--   2  the stream's id
--   3  the total; 0 for a counter
--#require common/timeouts
--#require semaphore/match_header

local KEYS_PER_BATCH = 7

local function isUnchanged(k, a, countText, header)
  -- After an outage, a full poll gives the other clients time to return.
  if flags:find('o') or countText ~= '0' or not matchHeader(header, countText, ARGV[a]) then return false end
  -- Without a lease, a count of zero means a total of zero, or a lease set that was lost.
  local firstExpiry = call('ZRANGE', KEYS[k + 3], '0', '0', 'WITHSCORES')[2]
  if firstExpiry and firstExpiry + 0 <= now + HEARTBEAT_MS or not firstExpiry and ARGV[a + 2] ~= '0' then return false end
  -- A client that is marked as notified gets no further message until a full poll.
  return (call('HGET', KEYS[k + 4], ARGV[a + 1]) or ''):sub(1, 1) == '0'
end

local function applyBatch(k, a, _, countText, header)
  local isApplied = isUnchanged(k, a, countText, header)
    and call('ZADD', KEYS[k + 6], 'XX', 'CH', format('%d', now + CLIENT_TIMEOUT_MS), ARGV[a + 1] .. '!') == 1
  return 'ok', isApplied and '1' or '0', true -- repeating it is harmless, so it needs no dedup record
end

--#require common/dedup
