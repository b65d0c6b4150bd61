"""The state of a task while it executes, in a worker's pool process.

Start with `run.py`, which holds what the task has written and sent until it is committed.
`functions/` implements saved steps and waits. `slot.py` is how the pool shows its jobs to
the worker's main process.
"""
