"""Keeping what each attempt prints and logs, so that it can be read with its job.

Start at `jobs.py`, which puts the parts together. `capture.py` copies a job's prints and log
records. In a prefork pool, `pipes.py` sends those to the main process, together with the output of
the job's subprocesses, and `reader.py` receives them. `writer.py` stores them in PostgreSQL.
"""
