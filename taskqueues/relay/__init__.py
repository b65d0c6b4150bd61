"""The relay: the process that publishes due jobs from PostgreSQL to Redis, and recovers lost ones.

Start at `service.py`, which runs each of the relay's loops on a thread of its own.

- `publishing/` keeps Redis supplied with about a second's worth of each queue's jobs.
- `fairness/` chooses which jobs go next where limits, fair shares or pauses apply.
- `recovery/` deals with lost messages, obsolete messages and dead workers.
- `expiry.py` expires the jobs that have waited too long, or moves them to their next slice.
- `waking.py` wakes suspended jobs, and stops the workflows that have passed their deadline.
- `listen.py` wakes the relay when a producer commits a job.
"""
