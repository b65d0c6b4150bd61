"""A paged scan with bounded concurrency, memory and time, which can be resumed."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import TypeVar

from taskqueues.errors import TaskQueuesError
from taskqueues.model.text import first_line
from taskqueues.settings import Settings

K = TypeVar("K")


class IncompleteScan(TaskQueuesError):
    """The scan failed or ran out of time. All keys up to `after` are done, so resume from there."""

    def __init__(self, message: str, after: object = None) -> None:
        super().__init__(message)
        self.after = after


def scan(
    keys_after: Callable[[K, int], Sequence[K]],
    process: Callable[[Sequence[K]], object],
    after: K,
    settings: Settings,
) -> None:
    """Call `process` on every page of the keys after `after`, or raise `IncompleteScan`.

    `keys_after(key, limit)` returns the next keys in ascending order. Several pages are processed
    at once. A resumed scan restarts at the first unfinished page and may repeat later ones, so
    `process` must be idempotent.
    """
    deadline = time.monotonic() + settings.scan_deadline_seconds
    in_flight: dict[Future[object], tuple[int, K]] = {}
    lowest_unfinished: tuple[int, K, str] | None = None

    def note(number: int, start: K, cause: str) -> None:
        nonlocal lowest_unfinished
        if lowest_unfinished is None or number < lowest_unfinished[0]:
            lowest_unfinished = number, start, cause

    def wait_until_at_most(count: int) -> None:
        while len(in_flight) > count:
            for page in wait(in_flight, return_when=FIRST_COMPLETED).done:
                number, start = in_flight.pop(page)
                if error := page.exception():
                    note(number, start, first_line(error))

    with ThreadPoolExecutor(settings.scan_concurrency, "taskqueues-scan") as pool:
        number = 0
        while True:
            wait_until_at_most(settings.scan_concurrency - 1)
            # Always process the first page, so that each try makes progress.
            if number and time.monotonic() >= deadline:
                note(number, after, "its deadline passed")
                break
            try:
                keys = keys_after(after, settings.scan_page_size)
                if 0 < len(keys) < settings.scan_page_size:  # the last page needs no thread
                    process(keys)
            except Exception as error:  # noqa: BLE001 - reported below, with where to resume
                note(number, after, first_line(error))
                break
            if len(keys) < settings.scan_page_size:
                break
            in_flight[pool.submit(process, keys)] = number, after
            number, after = number + 1, keys[-1]
        wait_until_at_most(0)

    if lowest_unfinished:
        _, start, cause = lowest_unfinished
        raise IncompleteScan(f"the scan is incomplete: {cause}", start)
