"""Private: every use of Redis, other than Celery's own."""
