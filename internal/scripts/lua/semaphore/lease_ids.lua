-- Reading permit ids and their expiries.
--#require semaphore/id_lists

-- Returns the ids, and the expiry of each: false if it is not in the set.
local function readExpiries(s, packedIds)
  local ids, expiries = splitIds(packedIds), {}
  for first = 1, #ids, CHUNK_SIZE do
    local scores = call('ZMSCORE', s.leasesKey, unpack(ids, first, math.min(first + CHUNK_SIZE - 1, #ids)))
    for i = 1, #scores do expiries[first + i - 1] = scores[i] and scores[i] + 0 end
  end
  return ids, expiries
end

-- Returns the distinct leases of ids, which are sorted.
local function listLeases(ids, first, last)
  local leases = {}
  for i = first, last do
    local lease = ids[i]:sub(1, LEASE_SIZE)
    if lease ~= leases[#leases] then leases[#leases + 1] = lease end
  end
  return leases
end

local function parseToken(id)
  local token = 0
  for i = 8, LEASE_SIZE do token = token * 256 + id:byte(i) end
  return token
end

-- Reports whether Redis may have lost the lease of id, which its holder last saw
-- in the given epoch. A lease that Redisson granted has no token to tell by.
local function mayBeLost(s, id, epoch)
  if epoch == s.epoch or s.epoch == 0 then return false end
  return s.lostAfter == 0 or id:sub(1, 1) == 'l' and parseToken(id) > s.lostAfter
end
