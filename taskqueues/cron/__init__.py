"""Cron jobs. Only the names that this module exports are public.

A "slot" is one time at which a cron job should run, and a "tick" is the timer for the next slot.
The timer is itself a delayed system job.

Start with `machine.py`, a pure state machine that decides when the next tick is, and then
`host.py`, which runs it against PostgreSQL. `api.py` is `app.crons`. `schedule.py` parses
schedules, with the help of `fields.py`, `wallclock.py` and `dialects.py`.
"""

from taskqueues.cron.host import NoSuchCron
from taskqueues.cron.lookup import Cron
from taskqueues.cron.schedule import Schedule, parse_schedule

__all__ = ["Cron", "NoSuchCron", "Schedule", "parse_schedule"]
