"""Dramatiq on Redis, with its defaults. Running this module fills its queue with so many jobs."""

import os
import sys

import dramatiq
import redis
from dramatiq.brokers.redis import RedisBroker

from bench.speed import marks

_url = os.environ["TASKQUEUES_BROKER_URL"].replace("redis+socket:", "unix:")
dramatiq.set_broker(RedisBroker(client=redis.Redis.from_url(_url, db=2)))
job = dramatiq.actor(marks.job)

if __name__ == "__main__":
    for mark in marks.marks_for(int(sys.argv[1])):
        job.send(mark)
