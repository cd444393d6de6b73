-- Ends the script call if the client asks for an ACL check and it fails.
--#require common/context

if flags:find('a') and redis.acl_check_cmd then
  --#include common/check_acl
  local command = findDeniedCommand()
  if command then return {err = 'NOPERM the ACL denies this user a command: it needs +' .. command} end
end
