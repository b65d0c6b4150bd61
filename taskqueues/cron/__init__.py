"""Cron jobs. The names here are public; the machine and its host are private."""

from taskqueues.cron.host import NoSuchCron
from taskqueues.cron.lookup import Cron
from taskqueues.cron.schedule import Schedule, parse_schedule

__all__ = ["Cron", "NoSuchCron", "Schedule", "parse_schedule"]
