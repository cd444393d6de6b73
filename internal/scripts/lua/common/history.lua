-- An object's events and counters, in its state hash.
--
-- State fields
--   history     "<events so far> <timeouts> <rejections> <expirations> <revocations>"
--   e<0 to 99>  event n is in the field for n modulo 100:
--               "<type> <time in ms> <length of the detail> <detail><label>"
--#require common/object

local MAX_EVENTS = 100

local function storeHistory(object)
  local changes = object.history
  local stored = object.phase and call('HGET', object.stateKey, 'history') or '0 0 0 0 0'
  local eventCount, timeouts, rejections, expirations, revocations = stored:match('(%d+) (%d+) (%d+) (%d+) (%d+)')
  for i = math.max(#changes - MAX_EVENTS, 0) + 1, #changes do
    bufferField(object, format('e%d', (eventCount + i - 1) % MAX_EVENTS), changes[i])
  end
  bufferField(object, 'history', format('%d %d %d %d %d', eventCount + #changes, timeouts + changes.timeouts,
    rejections + changes.rejections, expirations + changes.expirations, revocations + changes.revocations))
end

local function clearHistory(object)
  local fields = {'history'}
  for i = 1, math.min((call('HGET', object.stateKey, 'history') or '0'):match('^%d+') + 0, MAX_EVENTS) do fields[i + 1] = format('e%d', i - 1) end
  call('HDEL', object.stateKey, unpack(fields))
  object.history = false
end
