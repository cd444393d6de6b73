-- Reports whether Redisson subscribes to channel. Latchkey's waiters subscribe to
-- it too, and are subtracted by their subscriptions to markerChannel.
local function hasRedissonSubscriber(subcommand, channel, markerChannel)
  local counts = redis.pcall('PUBSUB', subcommand, channel, markerChannel)
  return counts[2] and counts[2] > counts[4]
end
