-- Removes what dead clients, Redisson's releases and a lost schedule have left in the scheduler's keys.
--#require scheduler/sessions
--#require scheduler/lease_records

local MAX_REAPED_GROUPS, MIN_SWEEP_INTERVAL_MS = 100, 1500

local function reapDeadSessions(s, t)
  local budget = MAX_REAPED_GROUPS
  t.reapAt = now + CLIENT_TIMEOUT_MS
  for _, member in ipairs(readMembers(t, '[d', '(e', formatInt(MAX_REAPED_GROUPS))) do
    local session = loadSession(t, member:sub(15))
    local deadline = session.deadline > 0 and math.max(session.deadline, t.graceEndsAt) or 0
    if session ~= t.ownSession and deadline > now then
      t.reapAt = math.min(t.reapAt, deadline)
      break
    elseif session ~= t.ownSession then
      markDead(t, session)
      local groups = budget > 0 and readMembers(t, '[i' .. session.id, '(i' .. session.id .. '!', formatInt(budget)) or {}
      for i, pointer in ipairs(groups) do groups[i] = findGroup(t, pointer:sub(#session.id + 3), session.id) end
      for _, group in ipairs(groups) do removeWaiters(t, group, group.waiters) end
      storeSession(t, session)
      budget = budget - #groups
    end
  end
  if budget > 0 and t.deadWaiters == 0 then t.reapAt = math.max(t.reapAt, now + 1) else t.reapAt = now end
end

-- Checks a page of the lease records against the lease set, and removes the sessions and the
-- tenants' waiters of an earlier generation. A whole pass takes longer the more leases there
-- are, so passes are spaced accordingly.
local function sweepFields(s, t, cursor)
  if cursor == '0' then t.sweepAt = now + math.max(MIN_SWEEP_INTERVAL_MS, math.floor(t.recordedPermits / 2)) end
  local page = call('HSCAN', t.schedulerKey, cursor, 'MATCH', t.generation == '0' and 'p*' or '[pst]*', 'COUNT', '200')
  for i = 1, #page[2], 2 do
    local field = page[2][i]
    if t.fields[field] == nil then t.fields[field] = page[2][i + 1] end
    local kind, key = field:sub(1, 1), field:sub(2)
    local record = kind == 'p' and loadRecord(t, key)
    if record then
      recountLease(s, t, key, record, false)
    elseif kind == 't' and page[2][i + 1]:match('^%S+ %S+ %S+ %S+ (%d+)') ~= t.generation then
      changeTenant(t, key)
    elseif field:find('^s%d') and not loadSession(t, key) then
      setField(t, field, false)
    end
  end
  t.sweepCursor = page[1]
  if t.sweepCursor ~= '0' then schedulePoll(s, now) end
end
