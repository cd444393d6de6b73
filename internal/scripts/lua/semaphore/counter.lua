-- A counter's release; operations.lua has its arguments.
--#require semaphore/state

local function addPermits(s, permits, callCount, mustExist, generation, generationPermits)
  if not s.count then
    if mustExist then return NOT_FOUND end
    s.count, s.generation = 0, allocateStamps(s, 1)
  end
  -- The counter that these permits were taken from is gone.
  if s.generation > generation then permits = permits - generationPermits end
  if permits > 0 then callCount = math.max(math.min(callCount, math.floor((MAX_PERMITS - s.count) / permits)), 0) end
  s.count = s.count + permits * callCount
  return format('0 %d %d', callCount, s.count)
end
