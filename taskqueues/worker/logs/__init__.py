"""Keeping what an attempt writes.

`capture` copies a job's prints and log records. In a prefork pool, `pipes` carries those to the
main process, together with the output of the job's programs. There `keeper` stores them.
"""
