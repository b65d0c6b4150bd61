"""What one run of a task has while it lasts. Start at `run.py`."""
