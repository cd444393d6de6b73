-- The constants of one script call. No module assigns to them.
--
-- ARGV[1]  flags, one letter each; see Flag in the transport package
-- ARGV[2]  the client's label
-- ARGV[3]  the id of the server process; '' if the client can't read it
-- ARGV[4]  the ms left in the server's recovery window

local call, format = redis.call, string.format
local flags, label, serverId = ARGV[1], ARGV[2], ARGV[3]
local isSharded = flags ~= '' and flags:find('s')
local isOutOfMemory = flags ~= '' and flags:find('m')
local isPolicyRefused = flags ~= '' and flags:find('p')

local clock = call('TIME')
local nowMicros = clock[1] * 1000000 + clock[2]
local now = (nowMicros - nowMicros % 1000) / 1000
local nowText = format('%016d', nowMicros)
