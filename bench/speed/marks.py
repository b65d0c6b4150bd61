"""The no-op job that every contender runs. A few of them note the time in a file."""

import asyncio
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # the peers' processes need not import it
    from celery import Celery, Task

VARIABLE = "BENCH_MARKS"


def job(mark: int | None = None) -> None:
    if mark is not None:
        with Path(os.environ[VARIABLE]).open("a") as file:
            file.write(f"{mark} {time.time()}\n")


def jobs(marks: list[int | None]) -> list[None]:
    for mark in marks:
        job(mark)
    return [None] * len(marks)


def busy(mark: int | None, seconds: float) -> None:
    job(mark)
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        continue


def long() -> None:
    time.sleep(600)


def slow(mark: int | None = None) -> None:
    job(mark)
    time.sleep(0.1)


async def waits(mark: int | None, seconds: float) -> None:
    job(mark)
    await asyncio.sleep(seconds)


async def until_stopped(mark: int) -> None:
    job(mark)
    try:
        await asyncio.sleep(3600)
    finally:
        job(mark)


def step(number: int) -> int:
    return number


def clear() -> None:
    Path(os.environ[VARIABLE]).write_text("")


def count() -> int:
    return len(Path(os.environ[VARIABLE]).read_text().splitlines())


def wait_for(count: int, patience: float = 180) -> dict[int, float]:
    deadline = time.monotonic() + patience
    while len(lines := Path(os.environ[VARIABLE]).read_text().splitlines()) < count:
        if time.monotonic() > deadline:
            raise TimeoutError(f"{len(lines)} of {count} marked jobs ran")
        time.sleep(0.005 if count == 1 else 0.1)
    return {int(mark): float(at) for mark, at in map(str.split, lines)}


def marks_for(jobs: int) -> list[int | None]:
    """Return each job's argument: one in a hundred is marked."""
    return [None if number % 100 else number for number in range(jobs)]


def drain_rate(jobs: int) -> float:
    """Wait for such jobs, and return jobs a second once the first tenth has warmed things up."""
    times = sorted(wait_for(jobs // 100).values())[jobs // 1000 :]
    clear()
    return 100 * (len(times) - 1) / (times[-1] - times[0])


def sleeps(mark: int | None, seconds: float) -> None:
    job(mark)
    time.sleep(seconds)


def returns(mark: int | None) -> dict[str, object]:
    job(mark)
    return {"mark": mark, "words": ["some", "result"] * 10}


def fails(mark: int | None) -> None:
    job(mark)
    raise ValueError("as planned")


def retries(task: "Task", mark: int | None) -> None:
    if not task.request.retries:
        raise task.retry(countdown=0)
    job(mark)


def add_common_tasks(app: "Celery") -> None:
    """Declare the tasks that are the same for us and for plain Celery."""
    for number in range(8):
        app.task(job, name=f"short{number}", shared=False)
    app.task(sleeps, name="sleeps", shared=False)
    app.task(returns, name="returns", shared=False, ignore_result=False)
    app.task(fails, name="fails", shared=False)
    app.task(retries, name="retries", shared=False, bind=True)
