-- The formats of the header and of a permit id.

local MAX_PERMITS = 2147483647
local ID_SIZE, LEASE_SIZE = 16, 14
local MIN_RANK = '100000000000000' -- in the queue key, every deadline is below it

-- The header is "<stamp> <grants so far> <count> <settings> <server id>", where the first
-- two have 16 digits. It repeats the count so that a change by another program shows.
local function formatHeader(stampText, grantsText, countText, settings, server)
  return stampText .. ' ' .. grantsText .. ' ' .. countText .. ' ' .. settings .. ' ' .. server
end

-- A permit id is the owner's 7 bytes, the lease's token in 7, and the permit's index
-- within the lease in 2. The first 14 bytes identify the lease.
--
-- formatIdPrefix returns the first 12, which 65,536 consecutive tokens share.
local function formatIdPrefix(owner, token)
  local low = token % 4294967296
  local high = (token - low) / 4294967296
  return owner .. string.char((high - high % 65536) / 65536, (high % 65536 - high % 256) / 256, high % 256,
    (low - low % 16777216) / 16777216, (low % 16777216 - low % 65536) / 65536)
end

local function formatPermitId(prefix, token, index)
  return prefix .. string.char((token % 65536 - token % 256) / 256, token % 256, (index - index % 256) / 256, index % 256)
end
