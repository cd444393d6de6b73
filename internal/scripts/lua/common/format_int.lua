-- Formats an integer. Lua's own conversion keeps 14 digits.
--#require common/context

local function formatInt(n) return format('%d', n) end
