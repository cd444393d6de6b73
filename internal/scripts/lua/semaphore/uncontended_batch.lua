-- A batch of one acquire or one release, of a counter's permits or of a lease of
-- one permit, on a steady semaphore; see settings.lua.
--
-- The client sends the settings from its last reply, which said that it is steady.
-- The script proceeds only if the header still has them. Otherwise it replies "0",
-- and the client sends the call to the full script.
--
-- A batch has the keys of dedup.lua, and after its arguments
--   1  the settings
--   then one of
--     acquire  permits, lease TTL in ms, owner ('' for a counter)
--     release  permits, permit id ('' for a counter), Redisson's channel
--
-- On success the reply is "1 <stamp>". An acquire's token is that stamp.
--
-- This module ends a script. Before it the script declares KEYS_PER_BATCH, HAS_WAITERS, and
-- planChanges(keyIndex, argIndex, count, token) or false. That works out the changes to other
-- keys, for a grant with token or else a release, which leaves count. It returns a function
-- that stores them and returns the end of the reply, or nil if the full script is needed.
--#require common/stamp
--#require common/publish_to_redisson
--#require semaphore/match_header

local function applyBatch(k, a, _, countText, header)
  local settings = ARGV[a]
  local stampText, grantsText = matchHeader(header, countText, settings)
  -- MSET would erase a TTL that Redisson has set.
  if not stampText or call('PTTL', KEYS[k]) ~= -1 then return 'ok', '0' end

  local isAcquire = ARGV[a + 1] == 'acquire'
  local count = isAcquire and countText - ARGV[a + 2] or countText + ARGV[a + 2]
  if count > MAX_PERMITS or isAcquire and (count < 0 or isOutOfMemory or isPolicyRefused) then return 'ok', '0' end
  local token = isAcquire and getNextStamp(stampText + 0)
  local storeChanges = planChanges and planChanges(k, a, count, token)
  if planChanges and not storeChanges then return 'ok', '0' end

  if isAcquire then
    local owner = ARGV[a + 4]
    if owner ~= '' then
      -- Adding to a lease set that was lost would hide the loss.
      if settings:match('^%d+ %d+ (%S+)') ~= countText and call('ZCARD', KEYS[k + 3]) == 0 then return 'ok', '0' end
      call('ZADD', KEYS[k + 3], format('%d', now + ARGV[a + 3]), formatPermitId(formatIdPrefix(owner, token), token, 0))
    end
    stampText, grantsText = formatStamp(token), format('%016d', tonumber(grantsText, 10) + 1)
  elseif ARGV[a + 3] ~= '' and call('ZREM', KEYS[k + 3], ARGV[a + 3]) == 0 then
    return 'ok', '0'
  end

  local newCountText = format('%d', count)
  call('MSET', KEYS[k], newCountText, KEYS[k + 1], formatHeader(stampText, grantsText, newCountText, settings, serverId))
  if count > 0 and not (isAcquire or HAS_WAITERS) then publishToRedisson(ARGV[a + 4], KEYS[k + 1], newCountText) end
  return 'ok', '1 ' .. stampText .. (storeChanges and storeChanges() or '')
end

--#require common/dedup
