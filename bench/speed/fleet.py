"""A large fleet: matching, and the cost of everything at one size and at ten times that.

A rack has 90 bots and 18 queues that they all match, and belongs to one of 20 pools. So 50,000
bots make 10,000 queues and 900,000 matches. A third of the bots are also in the pool "third".
"""

import itertools
import json
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import psutil
from sqlalchemy import text

from bench.speed import latency, ours
from bench.speed.operating import milliseconds_for, start_flower
from bench.speed.rig import Figures, Rig, medians, microseconds
from bench.speed.throughput import ours_rate, plain_rate
from taskqueues import enqueue, enqueue_many
from taskqueues.matching.identity import Bot, Needs

_RACK, _TAGS = 90, 18
_RESCANS = "taskqueues.live_jobs WHERE queue = 'rescan-matching-task-sets' AND token IS NULL"
_READ = text("SELECT digest FROM taskqueues.bots WHERE id = :id")
_ADD_BOTS = text("""
    INSERT INTO taskqueues.bots (id, pairs, digest, seen_at, rescan_counter)
    SELECT *, now(), 0 FROM json_to_recordset(:bots) AS bot (id text, pairs text[], digest text)
""")

_wide_tags = itertools.count()


def _bot(number: int) -> dict[str, Any]:
    rack = number // _RACK
    pools = [f"p{rack % 20}", *(["third"] if number % 3 == 0 else [])]
    tags = list(range(_TAGS))
    has = {"rack": rack, "os": "Linux", "tag": tags, "vram": 8 + number % 73}
    return {"id": f"bot{number}", "pool": pools, **has}


def _kind(number: int) -> dict[str, Any]:
    rack, tag = divmod(number, _TAGS)
    return {"pool": f"p{rack % 20}", "rack": rack, "tag": tag}


def _time_to_match(rig: Rig, dimensions: dict[str, Any]) -> float:
    name, began = Needs.of(dimensions).name, time.perf_counter()
    ours.app.matcher.assert_task(dimensions)
    while not rig.sql(f"SELECT scanned FROM taskqueues.queues WHERE name = '{name}'"):
        time.sleep(0.01)
    return time.perf_counter() - began


def _register(rig: Rig, bots: int) -> Figures:
    for number in range(bots // 5):
        ours.app.matcher.assert_task(_kind(number))
    rig.settle()
    rig.sql("DELETE FROM taskqueues.bots")
    began, backlogs, matching = time.perf_counter(), [], []
    for number in range(bots):
        ours.app.matcher.assert_bot(_bot(number))
        if number % (bots // 10) == bots // 20:
            backlogs.append(rig.sql(f"SELECT count(*) FROM {_RESCANS}"))
            matching.append(_time_to_match(rig, {**_kind(0), "os": f"Linux|{bots + number}"}))
    polled = time.perf_counter()
    rig.settle()
    return {
        "first polls a second": bots / (polled - began),
        "most rescans waiting": max(backlogs),
        "seconds from the last poll to the last rescan": time.perf_counter() - polled,
        "median seconds to match a new queue meanwhile": statistics.median(matching),
    }


def _add_backlog(rig: Rig, jobs: int) -> None:
    """Half goes to 10 queues whose bots never fetch, and half to 100 that nobody serves."""
    for kinds in (
        [_kind(number) for number in range(10)],
        [{"pool": "p0", "os": number} for number in range(100)],
    ):
        for kind in kinds:
            with ours.app.engine.begin() as connection:
                signatures = [ours.single.s()] * (jobs // 2 // len(kinds))
                enqueue_many(connection, signatures, dimensions=kind)
    rig.sql("VACUUM ANALYZE")
    rig.sql("CHECKPOINT")


def _costs(rig: Rig, bots: int) -> dict[str, float]:
    matcher = ours.app.matcher

    def read(number: int) -> object:
        with ours.app.engine.connect() as connection:
            return connection.execute(_READ, {"id": f"bot{number * 31 % bots}"}).one()

    def poll() -> float:
        fleet = [_bot(number * 31 % bots) for number in range(1500)]
        for bot in fleet:  # so that the timed polls are repeats
            matcher.assert_bot(bot)
        return microseconds(lambda number: matcher.assert_bot(fleet[number]))

    def add() -> float:
        with ours.app.engine.connect() as connection:
            return microseconds(lambda _: enqueue(connection, ours.single.s(), dimensions=_kind(0)))

    return medians(
        primary_key_read=partial(microseconds, read),
        assert_bot=poll,
        assert_task=partial(
            microseconds, lambda n: matcher.assert_task(_kind(n * 7 % (bots // 5)))
        ),
        enqueue=add,
        run_a_job=lambda: 1e6 / ours_rate(rig, ours.single, 3000),
        # Size cannot touch this one, so it shows how much the machine itself has changed.
        plain_celery=lambda: 1e6 / plain_rate(rig),
    )


def _memory(rig: Rig) -> dict[str, float]:
    assert rig.stack.redis
    roots = [psutil.Process(role.pid) for role in rig.stack.roles]
    largest = max(p.memory_info().rss for root in roots for p in (root, *root.children()))
    with rig.stack.redis.client() as client:
        lists = client.scan_iter(_type="list")
        used = sum(client.memory_usage(key) or 0 for key in lists)
        return {
            "largest process": largest / 2**20,
            "Redis": client.info("memory")["used_memory"] / 2**20,
            "of which messages": used / 2**20,
        }


def _wide_queue(rig: Rig) -> Figures:
    def bare() -> float:
        began = time.perf_counter()
        with ours.app.engine.begin() as connection:
            connection.exec_driver_sql(f"""
                WITH queue AS (
                    INSERT INTO taskqueues.queues (name, number, dimensions, scanned, expires_at)
                    VALUES ('bare{next(_wide_tags)}', 1, '{{}}', true, now()) RETURNING id)
                INSERT INTO taskqueues.matches
                SELECT bot.id, queue.id FROM taskqueues.bots AS bot, queue
                WHERE pairs @> '{{pool:third, tag:0}}'
            """)
        return time.perf_counter() - began

    found = medians(
        ours=lambda: _time_to_match(rig, {"pool": "third", "tag": next(_wide_tags)}), bare=bare
    )
    return {"seconds": found, "ratio": found["ours"] / found["bare"]}


def comparisons(rig: Rig) -> Figures:
    """A new queue reaches 50,000 bots, which are put straight into their table."""
    bots = [Bot.of({**_bot(number), "pool": "all"}) for number in range(50_000)]
    with ours.app.engine.begin() as connection:
        connection.execute(_ADD_BOTS, {"bots": json.dumps(list(map(vars, bots)))})
    rig.sql("VACUUM ANALYZE")

    def seconds(key: str, demand: Callable[[int], object]) -> float:
        return _time_to_match(rig, {"pool": "all", key: demand(next(_wide_tags))})

    found = medians(
        5,
        literal=partial(seconds, "os", lambda n: f"Linux|{n}"),
        compared=partial(seconds, "vram", lambda n: {">=": 8, "<": 99 + n}),
    )
    return {"seconds": found, "ratio": found["compared"] / found["literal"]}


def _pages(rig: Rig) -> Figures:
    base = start_flower(rig)
    paths = ("/queues", "/bots", "/jobs", "/bots/bot7", "/schedules", "/metrics")
    return {"ms": medians(**{path: partial(milliseconds_for, base + path) for path in paths})}


def fleet(rig: Rig) -> Figures:
    figures: Figures = {}
    for size, bots, more_jobs in (("small", 5000, 100_000), ("large", 50_000, 900_000)):
        storm = _register(rig, bots)
        _add_backlog(rig, more_jobs)
        figures[size] = {"storm": storm, "microseconds": _costs(rig, bots), "MB": _memory(rig)}
    small, large = figures["small"]["microseconds"], figures["large"]["microseconds"]
    read = large["primary_key_read"]
    return figures | {
        "to a primary-key read": {
            name: large[name] / read for name in ("assert_bot", "assert_task")
        },
        "large to small": {name: large[name] / small[name] for name in large},
        "a new queue that matches 16,667 bots": _wide_queue(rig),
        "the first job of a new kind": latency.new_kind(rig),
        "Flower": _pages(rig),
    }
