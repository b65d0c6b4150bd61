"""Runs Windows' Python under Wine, against servers on this machine. See `__main__.py`."""
