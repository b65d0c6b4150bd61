"""Cron jobs. `parse_schedule` is public; the machine and its host are private."""

from taskqueues.cron.schedule import Schedule, parse_schedule

__all__ = ["Schedule", "parse_schedule"]
