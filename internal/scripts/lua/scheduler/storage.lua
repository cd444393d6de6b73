-- The scheduler's two keys, with the batch's changes buffered.
--
-- The client escapes the names of tenants and resources, so they have no space or '*'.
-- A tenant key is the name's length in 4 digits, then the name; requests without a tenant
-- have the empty name. A priority is one letter, from 'a' for 10 to 'u' for -10. A group is
--   "<tenant key><priority><rank> <session> <id> <permits each> <waiters> <lease TTL><modifiers>"
-- so a tenant's groups sort in the order in which they are served. The modifiers are 'x'
-- for an exclusive lease, and then 'h' and any minimum hold in ms.
--
-- The schedule is a sorted set that is read by prefix
--   w<group>                                   every group
--   r<priority><held><since><limit><group>     each tenant that may be served, in order
--   b<held + permits><group>                   each tenant that the default limit blocks
--   i<session> <tenant key><priority><rank>    each session's groups
--   d<deadline><session>                       when each session counts as dead
--   f<position><resource>                      each free resource
--
-- The scheduler's hash has
--   initialLimit, initialList  the first default limit and list of resources, unless they were lost
--   counts         see counts.lua
--   summary        see scheduler.lua
--   t<tenant key>  see tenants.lua
--   p<lease>       see lease_records.lua
--   list, n<resource>  see resources.lua
--   s<session>     see sessions.lua
--#require common/format_int
--#require semaphore/chunks
--#require semaphore/formats

local NO_TENANT, DEFAULT_PRIORITY = '0000', 'k'

local function formatTenantKey(name) return format('%04d', #name) .. name end
local function formatPriority(number) return string.char(DEFAULT_PRIORITY:byte() - number) end

local function getField(t, field)
  local value = t.fields[field]
  if value == nil then
    value = t.isStored and call('HGET', t.schedulerKey, field)
    t.fields[field] = value
  end
  return value
end

-- A value of false removes the field.
local function setField(t, field, value)
  if t.fields[field] ~= value then t.fields[field], t.changedFields[field] = value, true end
end

local function flushFields(t)
  local written, removed = {}, {}
  for field in pairs(t.changedFields) do
    if t.fields[field] then
      written[#written + 1] = field
      written[#written + 1] = t.fields[field]
    else
      removed[#removed + 1] = field
    end
  end
  callInChunks('HSET', t.schedulerKey, written)
  callInChunks('HDEL', t.schedulerKey, removed)
  t.changedFields = {}
end

-- t.members maps a member of the schedule to true to add it, or to false to remove it.
local function flushMembers(t)
  if next(t.members) == nil then return end
  local added, removed = {}, {}
  for member, isPresent in pairs(t.members) do
    if isPresent then
      added[#added + 1] = '0'
      added[#added + 1] = member
    else
      removed[#removed + 1] = member
    end
  end
  callInChunks('ZADD', t.scheduleKey, added)
  callInChunks('ZREM', t.scheduleKey, removed)
  t.members = {}
end

-- min and max are as ZRANGE BYLEX takes them.
local function readMembers(t, min, max, count)
  flushMembers(t)
  return call('ZRANGE', t.scheduleKey, min, max, 'BYLEX', 'LIMIT', '0', count)
end

-- Returns the text of a tenant's first group, or of the one after previous; false if there is none.
local function readNextGroup(t, tenantKey, previous)
  local member = readMembers(t, previous and '(w' .. previous or '[w' .. tenantKey, '(w' .. tenantKey .. 'v', '1')[1]
  return member and member:sub(2) or false
end
