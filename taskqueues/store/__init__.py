"""The jobs' tables, and every SQL statement on them.

Functions here take and return plain data, and use neither Celery nor kombu. Start with
`lifecycle/transitions.py`, which lists a job's states, and `lifecycle/tables.py`.

- `lifecycle/` adds, claims, finishes, retries and deletes jobs.
- `dispatch/` has the statements with which a relay publishes waiting jobs.
- `flow_control/` has limits, fair shares and pauses.
- `workflows/` has chains and chords.
- `functions/` has the saved steps and waits of workflows that are written as functions.
- `queries/` has read-only queries, mostly for operators.

Each module directly in this package stands alone, and its docstring says what it holds.
"""
