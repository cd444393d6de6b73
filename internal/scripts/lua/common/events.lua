-- Recording an event; see history.lua.
--#require common/object

-- subjectLabel is of the client that the event is about, if that is not the sender.
local function recordEvent(object, eventType, detail, subjectLabel)
  table.insert(openHistory(object), format('%s %d %d ', eventType, now, #detail) .. detail .. (subjectLabel or label))
end
