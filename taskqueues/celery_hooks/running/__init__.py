"""Celery's part in running a job: its boot steps, its requests and its tracer."""
