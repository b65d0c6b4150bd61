"""Keeping Redis supplied with due jobs.

The backlog stays in PostgreSQL. Redis holds only a *window* of each *lane*, which is the jobs of
one queue and one priority. One *pass* finds the lanes with due jobs, marks as many jobs as fit into
their windows as queued, and pushes their messages.

Start at `publisher.py`, which decides when to make a pass, and `dispatcher.py`, which makes one.
`windows.py` sizes the windows, and `batches.py` sends the batches that have waited for more jobs.
`relay/fairness/` chooses among jobs that have limits or fair shares.
"""
