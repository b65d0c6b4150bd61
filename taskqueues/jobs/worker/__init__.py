"""Where the outbox meets Celery's worker. Uses of Celery's private names gather here."""
