-- Reads an object of any kind at one moment, and changes nothing. Of each collection it
-- reads the first page.
--
-- KEYS  the count, the state, the leases, the queue, a latch's waiters and participants,
--       the header, the scheduler's hash and the schedule
-- ARGV  the size of a page, how many clients of the queue to read, and the pattern of the
--       scheduler's fields: '*' for every detail, or that of the sessions for a summary
--
-- The reply has lists of strings
--   fields     see parseInspectReply in the inspect package
--   permits    pairs of id and expiry
--   entries    pairs of stream id and its entry in the queue
--   groups     the schedule's members for its groups
--   scheduler  the HSCAN cursor, then pairs of field and value
--   waiters    of a latch: the HSCAN cursor, then pairs of stream id and entry
--   pending    of a latch: the members for the participants that have not counted down
--   events     oldest first

local call, format = redis.call, string.format
local pageSize, isDetailed = ARGV[1], ARGV[3] == '*'
local clock = call('TIME')
local nowMicros = clock[1] * 1000000 + clock[2]
local now = format('%d', (nowMicros - nowMicros % 1000) / 1000)
local fields = call('HMGET', KEYS[2], 'object', 'phase', 'terms', 'waiting', 'round', 'run', 'participants', 'failure', 'history')
local isSemaphore, hasQueue, isLatch, hasParticipants, history = fields[3], fields[4], fields[5], fields[7], fields[9]

local function scanHash(key, pattern)
  local page = call('HSCAN', key, '0', 'MATCH', pattern, 'COUNT', pageSize)
  table.insert(page[2], 1, page[1])
  return page[2]
end

local permits = call('ZRANGE', KEYS[3], '0', format('%d', pageSize - 1), 'WITHSCORES')
local permitCount = #permits < 2 * pageSize and #permits / 2 or call('ZCARD', KEYS[3])
local expiredCount = permits[2] and permits[2] + 0 <= now + 0 and call('ZCOUNT', KEYS[3], '-inf', now) or 0
-- Some servers give Lua a score as a number.
for i = 2, #permits, 2 do
  if type(permits[i]) ~= 'string' then permits[i] = format('%.0f', permits[i]) end
end

local entries, isDead, deadWaiters = {}, {}, 0
if hasQueue then
  local deadlines = call('ZRANGEBYSCORE', KEYS[4], '0', now, 'LIMIT', '0', pageSize)
  for _, member in ipairs(deadlines) do
    local client = member:sub(1, -2)
    isDead[client] = true
    deadWaiters = deadWaiters + (call('HGET', KEYS[2], client) or '000'):match('^..(%d+)')
  end
  for _, client in ipairs(call('ZRANGEBYSCORE', KEYS[4], '100000000000000', '+inf', 'LIMIT', '0', format('%d', ARGV[2] + #deadlines))) do
    if not isDead[client] and #entries < 2 * ARGV[2] then
      entries[#entries + 1] = client
      entries[#entries + 1] = call('HGET', KEYS[2], client) or ''
    end
  end
end

local groups = isSemaphore and call('ZRANGE', KEYS[9], '[w', '(x', 'BYLEX', 'LIMIT', '0', pageSize) or {}
local scheduler = isSemaphore and (isDetailed or groups[1]) and scanHash(KEYS[8], ARGV[3]) or {}
local waiters = isLatch and scanHash(KEYS[5], '*') or {}
local pending = isDetailed and hasParticipants and call('ZRANGE', KEYS[6], '-', '(1', 'BYLEX', 'LIMIT', '0', pageSize) or {}

local events = {}
local eventCount = isDetailed and history and history:match('^%d+') + 0 or 0
for n = math.max(eventCount - 100, 0), eventCount - 1 do events[#events + 1] = format('e%d', n % 100) end
if events[1] then events = call('HMGET', KEYS[2], unpack(events)) end
for i = 1, #events do events[i] = events[i] or '' end

for i = 1, 9 do fields[i] = fields[i] or '' end
fields[10], fields[11] = call('GET', KEYS[1]) or '', call('GET', KEYS[7]) or ''
fields[12] = format('%d %d %d %d %d', nowMicros, call('PTTL', KEYS[1]), permitCount, expiredCount, deadWaiters)
return {fields, permits, entries, groups, scheduler, waiters, pending, events}
