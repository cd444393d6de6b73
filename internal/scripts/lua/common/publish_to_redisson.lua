-- Publishes on one of Redisson's channels. Redisson in single-server mode uses
-- SUBSCRIBE on a cluster node too, which SPUBLISH doesn't reach.
--#require common/context

local function publishToRedisson(channel, markerChannel, message)
  if isSharded then
    --#include common/redisson_subscribers
    redis.pcall('SPUBLISH', channel, message)
    if not hasRedissonSubscriber('NUMSUB', channel, markerChannel) then return end
  end
  redis.pcall('PUBLISH', channel, message)
end
