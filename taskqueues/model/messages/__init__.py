"""Converting Celery's messages and results to and from the JSON kept in PostgreSQL and Redis.

Start with `payload.py`, which encodes arguments, and `envelope.py`, which encodes headers.
`results.py` encodes results, `canvases.py` records a workflow's structure, and `ticket.py` is the
message in Redis that names a job.
"""
