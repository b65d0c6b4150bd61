"""What makes a worker a *bot*: one that has dimensions, and takes the jobs that match them.

Start at `boot.py`, which puts the parts together.

- `options.py` reads the worker's dimensions, resources and devices.
- `poller.py` reports those to the database, and learns which queues they match.
- `resources.py` works out which jobs fit beside the running ones.
- `units.py` makes sure that each *unit* of a device, such as one GPU, has one job at a time.
- `failures.py` stops a broken bot from fetching more jobs.
"""
