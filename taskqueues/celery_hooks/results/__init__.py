"""Celery's result backend, which keeps results and chords in PostgreSQL with the jobs.

Start at `backend.py`. `waiting.py` implements the wait in `get()`, `chords.py` sends a chord's
body, and `async_results.py` has the app's `AsyncResult` and `GroupResult`.
"""
