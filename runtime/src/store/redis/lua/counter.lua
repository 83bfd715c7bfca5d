-- Draws a fence while the key's slot migrates, when the lock may be on another node. The caller
-- uses it only if a renewal afterwards shows that it held the lock all the while.
--
-- KEYS: one counter. ARGV: as for renew.lua.

attempt(1, draw_fence, KEYS[1], string.match(ARGV[1], '%d+$'))
return reply
