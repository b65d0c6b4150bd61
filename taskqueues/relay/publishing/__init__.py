"""Keeping Redis supplied with due jobs. Start at `publisher.py`."""
