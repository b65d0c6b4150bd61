"""A worker's main process: it waits for messages, hands them to the pool, and watches the pool.

Start at `process.py`, which holds the parts, and `request.py`, which follows one ticket from its
arrival until the pool reports back. `supervisor.py` cuts sets and enforces time limits, `cuts.py`
deals with the jobs of a set that has been cut, and `heartbeat.py` renews leases. The docstring of
`taskqueues.worker` defines the terms.
"""
