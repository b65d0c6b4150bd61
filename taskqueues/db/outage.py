"""Retrying an operation while PostgreSQL is unavailable."""

import logging
import random
import time
from collections.abc import Callable
from typing import TypeVar

from taskqueues.blocking import sleep
from taskqueues.errors import DatabaseUnavailable

logger = logging.getLogger(__name__)
T = TypeVar("T")


def retry_during_outage(work: Callable[[], T], patience: float = float("inf")) -> T:
    """Call `work`, and retry with backoff while it raises `DatabaseUnavailable`.

    After `patience` seconds, give up and raise that error.
    """
    deadline, pause, said = time.monotonic() + patience, 0.05, None
    while True:
        try:
            return work()
        except DatabaseUnavailable as error:
            if time.monotonic() > deadline:
                raise
            if str(error) != said:
                logger.warning("Waiting: %s", said := str(error))
        sleep(pause * random.uniform(0.5, 1))
        pause = min(2 * pause, 1)
