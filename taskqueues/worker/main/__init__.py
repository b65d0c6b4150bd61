"""A worker's main process: it fetches messages, hands them to the pool, and supervises the pool.

Start at `process.py`, which holds the parts, and `request.py`, which follows one message from its
arrival to its end. `supervisor.py` enforces time limits, and `heartbeat.py` renews leases. The
docstring of `taskqueues.worker` defines the terms.
"""
