"""Limits, fair shares and pauses."""
