"""The app that both sides load."""

import asyncio
import logging
import subprocess
import sys
import time
from typing import Any

from sqlalchemy import text

from taskqueues import App

app = App("windows")
logger = logging.getLogger(__name__)


@app.task(name="windows.add")
def add(x: int, y: int) -> int:
    return x + y


@app.task(name="windows.platform")
def platform(seconds: float = 0) -> str:
    time.sleep(seconds)
    return sys.platform


@app.task(name="windows.nap")
async def nap(seconds: float) -> str:
    await asyncio.sleep(seconds)
    return sys.platform


@app.task(name="windows.talk", keep_log=True)
def talk() -> None:
    print("printed: żółw 🐢")
    logger.warning("logged")
    print(subprocess.check_output("echo from a program", shell=True, text=True))


@app.task(name="windows.flaky", bind=True)
def flaky(self: Any) -> int:
    if not self.request.retries:
        raise self.retry(countdown=0)
    return int(self.request.retries)


@app.task(name="windows.write", bind=True)
def write(self: Any, label: str) -> None:
    self.session.execute(text("INSERT INTO written VALUES (:label)"), {"label": label})
