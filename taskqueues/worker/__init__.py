"""What the library adds to a Celery worker. Start at `pool/turn.py`, the loop that runs jobs.

- `main/` runs in the worker's main process. It receives messages and supervises the pool.
- `pool/` runs in the pool. It claims a job, calls its task and commits the outcome.
- `asyncio_pool/` is a pool that runs many `async def` jobs on one event loop.
- `bot/` is for a worker with dimensions, and `remote/` for one that works through the gateway.
- `logs/` keeps what each job prints.
- `subscriptions.py` and `fetching.py` choose which queues to fetch from, and in which order.
- `events.py` builds Celery's task events.
- `programs.py` finds and kills the subprocesses of a job. `as_in_a_script.py` lets them start.

These terms are used throughout:

- A *ticket* is the small message in Redis that names a job.
- A *set* is the jobs that a pool process claims together. Their tickets are a *delivery*.
- A *turn* is a pool process's work from one handover until it reports back: one or more sets.
- To *cut* a set is to take its other jobs away from a pool process in which one job runs long.
- To *claim* a job is to mark its row as running, with the delivery's random *token*.
- A *run* is one execution of a task's function (`running/run.py`).
- To *settle* a job is to commit its *ending*: the attempt's outcome, with all that the task wrote
  and sent. That succeeds only if the job's row still holds the token.
- A *lease* is the time until which a claim holds. The worker keeps renewing it.
"""
