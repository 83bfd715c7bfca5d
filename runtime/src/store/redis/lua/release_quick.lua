-- Without their queues' names, the locks that release_start.lua has left must be sent again.

for at, i in ipairs(remaining) do remaining[at] = { i, 'left' } end
return remaining
