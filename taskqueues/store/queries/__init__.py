"""Read-only queries on jobs.

Start with `report.py`, which reads single jobs and counts, and `search.py`, which applies
operators' filters. The other modules serve particular readers, such as cron jobs and the gateway.
"""
