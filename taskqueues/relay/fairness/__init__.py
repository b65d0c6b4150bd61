"""Choosing who goes next, under limits and fair shares. Start at `dealer.py`."""
