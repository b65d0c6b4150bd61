"""History: counts, waits and run times by task, queue and pool, which outlast the jobs.

A system task adds the attempts that have ended since its last run (`record.py`), so a job's own
path pays nothing. Each figure goes into a row for its minute, one for its hour and one for its day.
The finer rows are deleted sooner, and a reader adds up as few rows as will do (`read.py`).
"""
