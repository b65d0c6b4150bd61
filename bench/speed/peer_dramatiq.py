"""Dramatiq on Redis, with its defaults. Running this module fills its queue with so many jobs."""

import os
import sys

import dramatiq
import redis
from dramatiq.brokers.redis import RedisBroker

from bench.speed import marks

_url = os.environ["TASKQUEUES_BROKER_URL"].replace("redis+socket:", "unix:")
dramatiq.set_broker(RedisBroker(client=redis.Redis.from_url(_url, db=2)))
jobs = [dramatiq.actor(marks.job, actor_name=f"short{number}") for number in range(8)]

if __name__ == "__main__":
    for number, mark in enumerate(marks.marks_for(int(sys.argv[1]))):
        jobs[number % 8].send(mark)
