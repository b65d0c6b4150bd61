"""Talking to PostgreSQL: connections, transactions, errors and migrations.

The jobs' tables and the statements on them are in `store/`, not here. Start with `sql.py`, the
interface through which every statement runs. A statement runs in one of three places:

- on the library's own connection pool (`engine.py`),
- in a transaction of the application's, as `enqueue` does (`callers.py`, `sessions.py`),
- in a running job's transaction, which the task uses as `self.session` (`fenced.py`, `held.py`).
"""
