-- Finds a command that the scripts need and the user may not run. Redis would deny
-- it halfway through a script, and keep the earlier writes. Needs Redis 7.0.

local function findDeniedCommand()
  local commandsByArgumentCount = {
    'get mget pttl persist unlink zcard',
    'hget hmget hdel hrandfield pexpireat sadd smismember zrem zscore zmscore set mset',
    'hset hsetnx zadd zcount zrange zrangebyscore zremrangebyrank',
  }
  local arguments = {KEYS[1], '0', '0'}
  for count, commands in ipairs(commandsByArgumentCount) do
    for command in commands:gmatch('%a+') do
      if not redis.acl_check_cmd(command, unpack(arguments, 1, count)) then return command end
    end
  end
end
