"""Runs the whole system on one machine, for `taskqueues up`, the demo and tests.

Start with `stack.py`. It starts PostgreSQL and Redis (`servers.py`, `binaries.py`) and our own
roles as child processes (`child.py`). `drain.py` runs jobs in the current process instead, for
`taskqueues.testing.drain`.
"""
