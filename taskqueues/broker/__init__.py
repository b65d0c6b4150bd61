"""All of the library's access to Redis, apart from what Celery does by itself.

Redis holds only messages and hints. All of it can be rebuilt from PostgreSQL if it is lost. Start
with `connection.py`, and then `lists.py`, which reads and writes the queues' messages.
"""
