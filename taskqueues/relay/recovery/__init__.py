"""Repairing what a crash or an outage leaves behind. Each module is one loop of the relay.

- `audit.py` publishes a job again if Redis has lost its message.
- `reaper.py` takes a job back if its worker has stopped renewing the lease.
- `dead_messages.py` removes messages whose jobs are no longer waiting for them.
"""
