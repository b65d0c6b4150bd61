"""What runs in the pool: the claim, the task and the commit. Start at `attempt.py`."""
