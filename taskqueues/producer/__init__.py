"""Turning a call, such as `task.delay()` or `enqueue(...)`, into rows of new jobs.

Start with `send.py`, through which every call passes. `options.py`, `keys.py` and `destination.py`
interpret the call's options. `collect.py` gathers the resulting jobs, and `commit.py` writes them.
"""
