-- The uncontended script of a semaphore that doesn't use the scheduler.

local KEYS_PER_BATCH, HAS_WAITERS, planChanges = 4, false, false

--#require semaphore/uncontended_batch
