"""The schema's history. Each module in `versions/` is one revision: a list of steps.

`steps.py` has the kinds of step, and `runner.py` applies them without disturbing other sessions.
"""
