"""Changes to Celery's and kombu's own classes and objects, where they offer no hook."""
