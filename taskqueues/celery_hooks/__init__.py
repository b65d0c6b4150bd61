"""Where the library plugs into Celery. Most uses of Celery's private names are here.

- `app_classes.py` has the app's default settings, `revoke`, and the extra fields of a request.
- `messages.py` has Celery build a task's message, and captures it to be stored as a job.
- `results/` has the result backend.
- `patches/` changes Celery's and kombu's own objects, where they offer no hook.

Start at `messages.py`. `tests/celery_hooks/test_private_names.py` lists each private name in use.
"""
