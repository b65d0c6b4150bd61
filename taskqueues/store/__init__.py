"""Private: the jobs' tables, their states, and every statement on them.

It takes and returns plain data, and knows neither Celery nor kombu.
Start at `lifecycle/transitions.py`.
"""
