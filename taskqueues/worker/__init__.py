"""Private: what a worker does, apart from what Celery does for it. Start at `attempt.py`."""
