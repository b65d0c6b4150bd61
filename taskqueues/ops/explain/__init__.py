"""Answers "why is my job not running?", for `taskqueues explain` and the dashboard's job page.

Start with `explainer.py`, which builds an `Explanation` (`explanation.py`). It uses
`nearest_bots.py` when no bot matches, `limits.py` when a limit is full or paused, and
`workflows.py` when a job waits for other jobs, a sleep or an event.
"""
