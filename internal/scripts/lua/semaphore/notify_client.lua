-- Notifies a waiting client if its request fits, and reports whether it is connected.
-- Only one that should be subscribed can be found disconnected.
--#require common/publish

local function notifyClient(s, streamId, fits, shouldBeSubscribed)
  local channel, receivers = s.broadcastChannel .. ':' .. streamId, nil
  if fits then
    receivers = publish(channel, '')
  else
    receivers = redis.pcall('PUBSUB', isSharded and 'SHARDNUMSUB' or 'NUMSUB', channel)[2]
  end
  return receivers ~= 0 or not shouldBeSubscribed
end

-- entry is a client's in the FIFO queue; see queue.lua.
local function markNotified(entry) return '1' .. entry:sub(2) end
