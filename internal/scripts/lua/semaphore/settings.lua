-- The header's settings are nine numbers
--   generation     the stamp when the count was created; 0 if unknown
--   version        the stamp when the total or the expiry was last set
--   total          the count, plus the permits on lease or withheld
--   initial        the total that it was created with; -1 if unknown
--   idle           its idle expiry in ms; 0 if that was turned off, -1 if never on
--   expiresAt      when the count expires, in ms; 0 for never
--   epoch          the stamp of the last recovery; 0 if there was none
--   foreignHeld    at most how many of the permits on lease Redisson granted
--   contention     2 if there are waiters, plus 1 if it is steady: it has no expiry, lease
--                  metadata or recovery, and any scheduler is idle
-- and, only while the scheduler's keys are in use, four more
--   tenantLimit    the default; -1 for none
--   withheld       permits that are free and left out of the count; see scheduler/capacity.lua
--   resources      the version of the list of resources; 0 if there is none
--   isExclusive    1 if a lease is exclusive, or may be

-- Returns the settings as a table, with the stamp that accompanies them.
local function parseSettings(stamp, text)
  local generation, version, total, initial, idle, expiresAt, epoch, foreignHeld, contention, tenantLimit, withheld, resourcesVersion, isExclusive =
    text:match('^(%d+) (%d+) (%S+) (%S+) (%S+) (%d+) (%d+) (%d+) (%d) ?(%S*) ?(%d*) ?(%d*) ?(%d?)')
  local hasScheduler = tenantLimit ~= ''
  return {
    text = text, stamp = stamp + 0, generation = generation + 0, version = version + 0, total = total + 0,
    initial = initial + 0, idle = idle + 0, expiresAt = expiresAt + 0, epoch = epoch + 0, foreignHeld = foreignHeld + 0,
    contention = contention, hasScheduler = hasScheduler, tenantLimit = hasScheduler and tenantLimit + 0 or -1,
    withheld = hasScheduler and withheld + 0 or 0, resourcesVersion = hasScheduler and resourcesVersion + 0 or 0,
    isExclusive = isExclusive == '1', count = false, server = false,
  }
end
