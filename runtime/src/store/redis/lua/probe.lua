-- Shows that scripts run, and how many of KEYS are on the server that runs this one.

return #KEYS > 0 and redis.call('DEL', unpack(KEYS)) or 0
