-- Publishing. A message only prompts a poll, so a denied PUBLISH is no error.
--#require common/context

-- Returns the number of receivers, or an error table.
local function publish(channel, message)
  return redis.pcall(isSharded and 'SPUBLISH' or 'PUBLISH', channel, message)
end
