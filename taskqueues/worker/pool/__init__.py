"""The code that runs in the worker's pool: it claims a job, calls its task and commits the outcome.

Start at `attempt.py`. `deliveries.py` is the function that the pool is given, `task.py` wraps each
task's own function, and `outcome.py` interprets what Celery made of it. The docstring of
`taskqueues.worker` defines the terms.
"""
