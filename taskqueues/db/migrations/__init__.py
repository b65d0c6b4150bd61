"""Schema migrations. Each module in `versions/` is one revision, which is a list of steps.

Start with `steps.py`, which defines the kinds of step. `runner.py` applies them, and `locking.py`
takes table locks without blocking the application.
"""
