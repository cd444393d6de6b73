-- Named resources, one for each permit.
--
-- The field list has their names in order, with spaces between them. A resource's field is
-- "<position in the list> <lease that holds it>". The position is '-' once it has been
-- removed from the list, and the lease is empty while it is free.
--#require scheduler/storage

local REMOVED = '-'

local function loadResource(t, name)
  return (getField(t, 'n' .. name) or REMOVED .. ' '):match('^(%S+) (.*)')
end

local function storeResource(t, name, position, holder)
  local previousPosition, previousHolder = loadResource(t, name)
  if previousHolder ~= '' then
    t.heldResources = t.heldResources - 1
  elseif previousPosition ~= REMOVED then
    t.freeResources, t.members['f' .. previousPosition .. name] = t.freeResources - 1, false
  end
  if holder ~= '' then
    t.heldResources = t.heldResources + 1
  elseif position ~= REMOVED then
    t.freeResources, t.members['f' .. position .. name] = t.freeResources + 1, true
  end
  setField(t, 'n' .. name, (holder ~= '' or position ~= REMOVED) and position .. ' ' .. holder)
end

-- Returns the names of the first count free resources.
local function findFreeResources(t, count)
  local names = readMembers(t, '[f', '(g', formatInt(count))
  for i, member in ipairs(names) do
    names[i] = member:sub(7)
    t.fields['n' .. names[i]] = member:sub(2, 6) .. ' '
  end
  return names
end
