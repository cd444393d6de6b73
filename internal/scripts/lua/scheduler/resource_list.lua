-- Replacing the list of resources.
--#require scheduler/resources

local function splitList(t, list)
  local names, fields = {}, {}
  for name in list:gmatch('%S+') do
    names[#names + 1] = name
    if t.isStored and t.fields['n' .. name] == nil then fields[#fields + 1] = 'n' .. name end
  end
  for first = 1, #fields, CHUNK_SIZE do
    local values = call('HMGET', t.schedulerKey, unpack(fields, first, math.min(first + CHUNK_SIZE - 1, #fields)))
    for i = 1, #values do t.fields[fields[first + i - 1]] = values[i] end
  end
  return names
end

-- It also adds every free resource to a schedule that was lost.
local function replaceResources(t, list)
  local isListed = {}
  for index, name in ipairs(splitList(t, list)) do
    local _, holder = loadResource(t, name)
    isListed[name] = true
    storeResource(t, name, format('%05d', index), holder)
  end
  for _, name in ipairs(splitList(t, getField(t, 'list') or '')) do
    local _, holder = loadResource(t, name)
    if not isListed[name] then storeResource(t, name, REMOVED, holder) end
  end
  setField(t, 'list', list)
end
