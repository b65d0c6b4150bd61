"""The service's timetable: `celery -A beat_schedule beat`.

Every `App` carries the system's entries itself, so they have one definition. Add the service's own
to `BEAT_SCHEDULE`.
"""

from typing import Any

from workers import app

BEAT_SCHEDULE: dict[str, dict[str, Any]] = app.conf.beat_schedule
