"""What runs in the pool: claiming jobs, calling their tasks and committing. Start at `attempt.py`."""
