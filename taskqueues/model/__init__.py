"""Plain data types, and the code that parses, validates and formats them.

Nothing here talks to PostgreSQL or Redis. Start with `records.py`, which has a job as it is stored,
and `attempts.py`, which has the data of one attempt. `dimensions.py` defines what jobs and workers
are matched by.
"""
