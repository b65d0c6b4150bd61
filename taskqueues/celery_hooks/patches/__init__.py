"""Changes to Celery's and kombu's own classes and objects, where they offer no hook.

Each module patches one thing, and can be read alone. `tests/celery_hooks/test_private_names.py`
names a test for each patch.
"""
