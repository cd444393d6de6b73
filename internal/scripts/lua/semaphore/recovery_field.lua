-- The state field recovery has four numbers
--   epoch         the stamp when the recovery started
--   lostAfter     leases with a greater token may have been lost
--   endsAt        when the window ends, in ms
--   isRestorable  1 until the first grant

local function loadRecoveryField(s)
  local epoch, lostAfter, endsAt, isRestorable = (s.recovery or '0 0 0 0'):match('(%d+) (%d+) (%d+) (%d)')
  s.epoch, s.lostAfter, s.recoveryEndsAt, s.isRestorable = epoch + 0, lostAfter + 0, endsAt + 0, isRestorable == '1'
end
