-- Whether Redisson has waiters on a semaphore, by its subscriptions.
--#require common/context

local function isRedissonWaiting(s)
  --#include common/redisson_subscribers
  return hasRedissonSubscriber('NUMSUB', s.redissonChannel, s.headerKey)
    or isSharded and hasRedissonSubscriber('SHARDNUMSUB', s.redissonChannel, s.headerKey)
end

-- Without sharded channels, a cluster counts only this node's subscribers.
local function mayMissRedisson() return not isSharded and flags:find('c') end
