-- Handling several permit ids at once.
--#require semaphore/leases

local function splitIds(packedIds)
  local ids = {}
  for i = 1, #packedIds / ID_SIZE do ids[i] = packedIds:sub(ID_SIZE * i - ID_SIZE + 1, ID_SIZE * i) end
  return ids
end

local function removeMetadata(s, ids)
  local fields = {}
  for _, id in ipairs(ids) do
    local lease, n = id:sub(1, LEASE_SIZE), #fields
    if lease ~= fields[n - 2] then fields[n + 1], fields[n + 2], fields[n + 3] = lease, lease .. 'h', lease .. 'r' end
  end
  callInChunks('HDEL', s.metadataKey, fields)
end
