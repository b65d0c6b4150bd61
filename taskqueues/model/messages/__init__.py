"""Private: Celery's messages and results as JSON, in PostgreSQL and in Redis."""
