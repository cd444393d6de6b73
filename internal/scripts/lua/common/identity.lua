-- Checks a state hash that is missing, or was written for another object.
--#require common/context

-- Returns a reason to refuse, if the keys belong to another object.
local function checkIdentity(object, fields, countText)
  local stored, phase = fields[1], fields[3]
  if stored then
    local waiting = call('HMGET', object.stateKey, 'waiting', 'queue')
    local isInUse = countText and phase ~= 'absent' or phase == 'open' or waiting[1] or waiting[2]
    if isInUse or stored:match('^%d+') ~= object.identity:match('^%d+') then return 'object ' .. stored end
  end
  if not object.identity:find('^%d+ lease ') and call('ZCARD', object.leasesKey) > 0 then
    return 'object ' .. object.identity:gsub('%a+', 'lease', 1)
  end
end
