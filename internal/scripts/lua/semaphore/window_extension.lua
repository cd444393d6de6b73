-- Keeps a recovery window open until the next batch of a client that has more to restore.
-- In the 3 s grace period for a lost replica, the client can send that batch only afterwards.
--#require common/context

local function extendWindowForSender(s)
  if s.recoveryEndsAt > now then s.recoveryEndsAt = math.max(s.recoveryEndsAt, now + (flags:find('g') and 4000 or 250)) end
end
