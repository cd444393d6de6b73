-- Events about leases that end without their holders.
--#require common/events
--#require semaphore/leases

local MAX_LEASE_EVENTS = 100

-- Returns the client that holds lease, or '' if there is none.
local function getHolder(s, lease)
  return s.hasMetadata and call('HGET', s.metadataKey, lease .. 'h')
    or lease:sub(1, 1) == 'l' and format('%02x%02x%02x%02x%02x%02x', lease:byte(2, 7)) or ''
end

-- A client's label is in its dedup records. They are not declared, so a server may deny them.
local function findLeaseLabel(s, lease)
  local stored = s.hasMetadata and call('HGET', s.metadataKey, lease)
  local holder = stored and '' or format('%02x%02x%02x%02x%02x%02x', lease:byte(2, 7))
  local records = holder ~= '' and redis.pcall('MGET', s.stateKey .. ':' .. holder .. ':renew', s.stateKey .. ':' .. holder .. ':lease') or {}
  return stored or (records[1] or records[2] or ''):match('\n(.*)') or ''
end

-- Counts the leases of ids that isIncluded accepts, and records an event for the last of them.
local function recordLeaseEvents(s, eventType, counter, ids, isIncluded)
  local leases, permits = {}, {}
  for _, id in ipairs(ids) do
    local lease = id:sub(1, LEASE_SIZE)
    if not permits[lease] and isIncluded(lease) then leases[#leases + 1] = lease end
    permits[lease] = (permits[lease] or 0) + 1
  end
  for i = math.max(#leases - MAX_LEASE_EVENTS, 0) + 1, #leases do
    local detail = permits[leases[i]] == 1 and '1 permit' or format('%d permits', permits[leases[i]])
    if eventType == 'revoked' then detail = detail .. ', by ' .. (label:match('^(.*)%z.*%z') or label) end
    recordEvent(s, eventType, detail, findLeaseLabel(s, leases[i]))
  end
  if leases[1] then openHistory(s)[counter] = openHistory(s)[counter] + #leases end
end
