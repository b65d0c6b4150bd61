"""A job's changes of state. Start with `transitions.py`, which lists them all.

The usual path is `add.py`, `claim.py` and `settle.py`. Every attempt ends in `conclude.py`.
`model/attempts.py` defines claim, token, lease, settle and fence. `tables.py` defines generation.
"""
