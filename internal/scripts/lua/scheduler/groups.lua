-- The text of a group; storage.lua has its format.
--#require common/context

-- The embedded server's Lua would take a leading zero for octal.
local function parseDecimal(text) return tonumber(text, 10) end

-- Parses the group that starts at index of text.
local function parseGroup(text, index)
  local keyEnd = index + 3 + parseDecimal(text:sub(index, index + 3))
  local priority, rank, session, id, permits, waiters, ttl, modifiers = text:match('^(.)(%d+) (%d+) (%d+) (%d+) (%d+) (%d+)(.*)', keyEnd + 1)
  return {
    tenantKey = text:sub(index, keyEnd), priority = priority, rank = rank, session = session, id = id,
    permits = permits + 0, waiters = waiters + 0, ttl = ttl, modifiers = modifiers,
  }
end

local function formatScheduledGroup(group, waiters)
  return group.tenantKey .. group.priority .. group.rank .. ' ' .. group.session .. ' ' .. group.id
    .. format(' %d %d ', group.permits, waiters) .. group.ttl .. group.modifiers
end
