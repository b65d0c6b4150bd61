"""Private: where the library meets Celery's insides, and every use of its private names."""
