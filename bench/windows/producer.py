"""A producer, to be run under Wine. It prints one word for each result."""

import asyncio
import sys

from sqlalchemy.orm import Session

from bench.windows.tasks import add, app
from taskqueues import enqueue, get_async

assert sys.platform == "win32"
print(add.delay(1, 2).get(60))
print(asyncio.run(get_async(add.delay(2, 2), timeout=60)))
if "direct" in sys.argv:
    with Session(app.engine) as session, session.begin():
        result = enqueue(session, add.s(1, 2) | add.s(2))
    print(result.get(60))
