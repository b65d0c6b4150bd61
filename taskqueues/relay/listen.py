"""Listening for the NOTIFY that producers send after they commit jobs.

This only lowers latency. The relay also polls, so a missed notification loses no job.
"""

import logging
import select
import time
from collections.abc import Callable
from contextlib import ExitStack

from taskqueues.db.engine import Database
from taskqueues.db.errors import explained
from taskqueues.db.prepared import Driver, is_direct
from taskqueues.db.wake import CHANNEL
from taskqueues.db.watched import brief
from taskqueues.settings import Settings

logger = logging.getLogger(__name__)

_WAIT = 0.2
_NEVER = 10**9


class Listener:
    def __init__(
        self, db: Database, settings: Settings, on_notify: Callable[[set[str]], None]
    ) -> None:
        self._db = db
        self._url = settings.listen_database_url
        self._setting = "TASKQUEUES_LISTEN_DATABASE_URL" if self._url else "TASKQUEUES_DATABASE_URL"
        self._check_every = settings.lease_seconds / 3
        self._on_notify = on_notify
        self._closing = ExitStack()
        self._driver: Driver | None = None
        self._next_check = 0.0

    def run_once(self) -> float:
        """Wait briefly for notifications, and return the seconds to sleep before the next round.

        Behind a connection pooler the relay cannot listen, and the loop then sleeps for good.
        """
        try:
            with explained(self._setting), brief():
                self._driver = self._driver or self._connect()
                if self._driver:
                    self._listen(self._driver)
                    return 0
        except BaseException:
            self._driver = None
            self._closing.close()
            raise
        self._closing.close()
        return _NEVER

    def _connect(self) -> Driver | None:
        driver = self._closing.enter_context(self._db.new_connection(self._url))
        self._db.watchdog.watch(driver)
        self._next_check = 0
        # Through a pooler, LISTEN would stay on a shared server connection, and the notifications
        # would go to other clients' sessions.
        if self._url or is_direct(driver):
            return driver
        logger.warning(
            "The database URL leads through a pooler, so the relay only polls; "
            "for lower latency set TASKQUEUES_LISTEN_DATABASE_URL to a direct one"
        )
        return None

    def _listen(self, driver: Driver) -> None:
        # Repeat LISTEN as a health check. It changes nothing, but reveals a dead connection.
        if time.monotonic() >= self._next_check:
            with driver.cursor() as cursor:
                cursor.execute(f"LISTEN {CHANNEL}")
            self._next_check = time.monotonic() + self._check_every
        elif select.select([driver], [], [], _WAIT)[0]:
            driver.poll()
        if queues := {notification.payload for notification in driver.notifies}:
            driver.notifies.clear()
            self._on_notify(queues)
