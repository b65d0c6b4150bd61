"""Waiting for producers' notifications."""

import logging
import os
import select
import time
from contextlib import suppress
from typing import Any

import psycopg2
from sqlalchemy import NullPool, create_engine
from sqlalchemy.exc import DBAPIError

from taskqueues.db.prepared import is_direct
from taskqueues.db.url import parse_url
from taskqueues.settings import Settings
from taskqueues.store.wake import CHANNEL

logger = logging.getLogger(__name__)

_RECONNECT_PAUSE = 1


class Listener:
    def __init__(self, settings: Settings) -> None:
        self._trusted = settings.listen_database_url is not None
        self._engine = create_engine(
            parse_url(settings.listen_database_url or settings.database_url),
            poolclass=NullPool,
            isolation_level="AUTOCOMMIT",
        )
        self._connection: Any = None
        self._next_try = 0.0
        self._interrupted, self._interrupt = os.pipe()

    def wait(self, timeout: float) -> set[str]:
        """Return the queues that have news, as soon as there is any. Without LISTEN, just wait."""
        try:
            if self._connection is None and time.monotonic() >= self._next_try:
                self._connect()
            driver = self._connection and self._connection.driver_connection
            sources = [self._interrupted, driver] if driver else [self._interrupted]
            if driver not in select.select(sources, [], [], max(timeout, 0))[0]:
                return set()
            driver.poll()
        except (DBAPIError, psycopg2.Error):
            self._disconnect()
            self._next_try = time.monotonic() + _RECONNECT_PAUSE
            return set()
        queues = {notification.payload for notification in driver.notifies}
        driver.notifies.clear()
        return queues

    def interrupt(self) -> None:
        """End this wait and every later one. Safe in a signal handler."""
        os.write(self._interrupt, b"x")

    def close(self) -> None:
        self._disconnect()
        os.close(self._interrupted)
        os.close(self._interrupt)

    def _connect(self) -> None:
        self._connection = self._engine.raw_connection()
        driver = self._connection.driver_connection
        # Through a pooler, LISTEN would stay on a shared server connection, and send the news to
        # other people's sessions.
        if self._trusted or is_direct(driver):
            with driver.cursor() as cursor:
                cursor.execute(f"LISTEN {CHANNEL}")
            return
        logger.warning(
            "The database URL leads through a pooler, so the relay only polls; "
            "for lower latency set TASKQUEUES_LISTEN_DATABASE_URL to a direct one"
        )
        self._disconnect()
        self._next_try = float("inf")

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(psycopg2.Error):
                connection.invalidate()
