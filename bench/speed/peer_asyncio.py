"""taskiq and SAQ on Redis: `python -m bench.speed.peer_asyncio NAME fill JOBS | work PLACES`.

Each is at its fastest: on uvloop, with no results kept, and taskiq with large reads of its stream.
"""

import asyncio
import os
import sys

import saq
import uvloop
from taskiq.receiver import Receiver
from taskiq_redis import RedisStreamBroker

from bench.speed import marks

SECONDS = 0.02
# kombu and redis-py name a Unix socket differently.
_URL = os.environ.get("TASKQUEUES_BROKER_URL", "").replace("redis+socket://", "unix://")


async def run_taskiq(action: str, count: int) -> None:
    broker = RedisStreamBroker(_URL, xread_count=count, consumer_id="0")
    task = broker.task("waits")(marks.waits)
    broker.is_worker_process = action == "work"
    await broker.startup()
    if action == "work":
        receiver = Receiver(broker, max_async_tasks=count, max_prefetch=count, run_startup=False)
        await receiver.listen(asyncio.Event())
    for mark in marks.marks_for(count):
        await task.kiq(mark, SECONDS)


async def run_saq(action: str, count: int) -> None:
    from redis.asyncio import Redis
    from saq.queue.redis import RedisQueue

    async def waits(_: object, *, mark: int | None) -> None:
        await marks.waits(mark, SECONDS)

    queue = RedisQueue(Redis.from_url(_URL, max_connections=10_000), max_concurrent_ops=count)
    if action == "work":
        await saq.Worker(queue, [("waits", waits)], concurrency=count).start()
    for mark in marks.marks_for(count):
        await queue.enqueue("waits", mark=mark, ttl=-1)


if __name__ == "__main__":
    name, action, count = sys.argv[1:]
    uvloop.run({"taskiq": run_taskiq, "saq": run_saq}[name](action, int(count)))
