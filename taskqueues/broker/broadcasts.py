"""The names of the commands that the library broadcasts to workers."""

# A job has been terminated, so its worker should check its leases now.
CHECK_LEASES = "taskqueues_check_leases"
# There is a new queue, so the bots that match it should poll now.
QUEUE_ADDED = "taskqueues_queue_added"
# Queues that were idle have messages again.
QUEUES_BUSY = "taskqueues_queues_busy"
# These detours have messages. It is repeated for as long as they do.
DETOURS_BUSY = "taskqueues_detours_busy"
