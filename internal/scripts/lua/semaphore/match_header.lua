-- The test that lets a small script skip loading a semaphore's state.
--#require common/context
--#require semaphore/formats

-- Returns the header's stamp and number of grants, if it has the count and the settings, and
-- was written on this server.
local function matchHeader(header, countText, settings)
  if not (header and countText) then return nil end
  local stampText, grantsText = header:sub(1, 16), header:sub(18, 33)
  if header == formatHeader(stampText, grantsText, countText, settings, serverId) then return stampText, grantsText end
end
