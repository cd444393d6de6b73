-- Bounds on the work of one step.
--#require common/context

local CHUNK_SIZE = 1000 -- bounds the permits that one step handles

-- Runs command on key with 2,000 arguments at a time, which every server's unpack
-- takes, and sums the replies.
local function callInChunks(command, key, arguments)
  local sum = 0
  for first = 1, #arguments, 2000 do
    sum = sum + call(command, key, unpack(arguments, first, math.min(first + 1999, #arguments)))
  end
  return sum
end
