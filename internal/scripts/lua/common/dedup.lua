-- Applies each batch of a script call at most once.
--
-- A batch's keys start with
--   1  Redisson's count, which proxies route by
--   2  the header
--   3  the stream's dedup record: "<sequence> <time in µs> <reply>\n<label>"
--   4  Redisson's lease set
-- and its arguments with
--   1  their number
--   2  the sequence number, which grows and has 16 digits
--   3  the deadline in ms, until which the record lasts
--
-- The reply is the time in µs, and then a line for each batch:
--   ok <reply>
--   duplicate <time when applied> <reply>
--   expired           it is past its deadline, or a later batch has been applied
--   recovering <ms>   the recovery window is open; send its calls again in a new batch
--   refused <reason>  the keys hold something else
--   single            send it again without other batches
--
-- A batch that the window refuses is recorded too, with the reply "recovering", so that no
-- other attempt of it is applied later.
--
-- This module ends a script. Before it the script declares KEYS_PER_BATCH, and
-- applyBatch(keyIndex, argIndex, lastArgIndex, count, header), which returns the status,
-- the reply, and whether the batch is read-only. Redis has no rollback, so applyBatch
-- refuses before its first write.
--#require common/context

local REFUSAL_RETRY_MS = '50' -- a recorded refusal doesn't say when the window ends

local function applyOnce(applyBatch, k, a, isPacked)
  local recordKey, sequence, deadline = KEYS[k + 2], ARGV[a + 1], ARGV[a + 2]
  -- At maxmemory Redis refuses only a script's first write, and never a removal.
  if isOutOfMemory then call('ZREM', KEYS[k + 3], '') end

  local values = call('MGET', KEYS[k], KEYS[k + 1], recordKey)
  local record = values[3]
  if record then
    local lastSequence = record:sub(1, #sequence)
    if lastSequence > sequence then return 'expired', '' end
    if lastSequence == sequence then
      -- WAIT covers only what this connection wrote.
      call('SET', recordKey, record, 'KEEPTTL')
      if record:find('^%d+ %d+ recovering\n') then return 'recovering', REFUSAL_RETRY_MS end
      return 'duplicate', record:match('^%d+ ([^\n]*)')
    end
  elseif isPacked then
    -- Only the record shows that a proxy doesn't keep this name on another shard.
    return 'single', ''
  end
  if now >= deadline + 0 then return 'expired', '' end

  local status, reply, isReadOnly = applyBatch(k, a + 3, a + ARGV[a] - 1, values[1], values[2])
  if (status == 'ok' or status == 'recovering') and not isReadOnly then
    call('SET', recordKey, sequence .. ' ' .. nowText .. ' ' .. (status == 'ok' and reply or status) .. '\n' .. ARGV[2], 'PXAT', deadline)
  end
  return status, reply
end

if #KEYS == KEYS_PER_BATCH then
  local status, reply = applyOnce(applyBatch, 1, 5, false)
  return nowText .. '\n' .. status .. ' ' .. reply
end

local lines, a = {nowText}, 5
for k = 1, #KEYS, KEYS_PER_BATCH do
  -- An error or a refusal is reported when the batch is sent by itself.
  local succeeded, status, reply = pcall(applyOnce, applyBatch, k, a, true)
  lines[#lines + 1] = succeeded and status ~= 'refused' and status .. ' ' .. reply or 'single '
  a = a + ARGV[a]
end
return table.concat(lines, '\n')
