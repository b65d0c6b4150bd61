"""The functions and objects that users call. They import them from `taskqueues` itself.

Start with `enqueue.py`. `jobs.py` is `app.jobs`, `limits.py` is `app.limits`, `current.py` is
`current_job()`, and `awaiting.py` has the asyncio functions.
"""
