"""The library's own Celery tasks, which do its background maintenance.

Start at `tasks.py`, which registers them all. `chords.py` and `ends.py` hold the two that finish
Celery's work for a failed chord or job. Unlike the rest of a worker, they use the store directly.
"""
