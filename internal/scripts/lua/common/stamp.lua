-- A stamp is the server's time in µs, made unique. Stamps serve as fencing tokens,
-- ranks and versions, and keep growing after an object's keys are gone.
--#require common/context

local function getNextStamp(lastStamp)
  return lastStamp < nowMicros and nowMicros or lastStamp + 1
end

local function formatStamp(stamp) return stamp == nowMicros and nowText or format('%016d', stamp) end
