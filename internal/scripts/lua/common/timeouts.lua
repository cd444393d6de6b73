-- The timing of a client with waiters.

local HEARTBEAT_MS = 2000      -- it polls more often than this
local CLIENT_TIMEOUT_MS = 5000 -- and counts as dead after this
