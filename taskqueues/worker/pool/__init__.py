"""The code that runs in the worker's pool: it takes jobs, calls their tasks and commits them.

Start at `turn.py`, the loop that the pool is given.

- `taking.py` decides which jobs the loop takes next, from the timings in `timings.py`.
- `execute.py` runs one job through Celery's tracer, and `batch.py` runs a batch.
- `task.py` wraps each task's own function, and `outcome.py` interprets what Celery made of it.
- `attempt.py` commits the outcomes.

The docstring of `taskqueues.worker` defines the terms.
"""
