"""From a commit to the start of the task on a remote worker, with and without a waiting fleet."""

import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
from sqlalchemy import make_url

from bench.remote_access import free_port, token_only
from bench.speed import crowd, ours
from bench.speed.latency import commit, milliseconds
from bench.speed.rig import Figures, Rig, in_turn, summary
from taskqueues.local.child import Child
from taskqueues.local.stack import DATABASE_URL

_ROUNDS, _SAMPLES = 3, 60
# Long enough for the job before to have ended.
_PAUSE = 0.06
_CONNECTIONS = "SELECT count(*) FROM pg_stat_activity WHERE usename = 'gateway'"


def gateway(rig: Rig) -> Figures:
    stack, port = rig.stack, free_port()
    process = psutil.Process(_start_gateway(rig, port).pid)
    options = ("--concurrency=2", "--loglevel=WARNING")
    stack.worker("local", *options, "--dimension=pool=near")
    stack.worker("remote", *options, env=token_only(ours.app, port, "far", "far"))
    fleet = token_only(ours.app, port, "fleet", "racks")
    for rack in range(crowd.RACKS):  # so that each waiting bot has a queue to wait on
        ours.app.matcher.assert_task({"pool": "racks", "rack": str(rack)})
    samples: dict[str, list[float]] = {"local": [], "remote": [], "crowded": []}
    sockets, busy = list[int](), list[float]()

    def latency(pool: str, name: str) -> float:
        found = milliseconds(lambda n: commit(n, {"pool": pool}), _SAMPLES, _PAUSE)
        samples[name] += found
        return statistics.median(found)

    def crowded() -> float:
        bots = stack.role("crowd", ["bench.speed.crowd", str(port)], crowd.READY, fleet)
        bots.wait_ready()
        # In the first round the bots are new, and each is registered and rescanned.
        rig.wait_until_none(f"taskqueues.bots WHERE id ^@ 'fleet/' HAVING count(*) < {crowd.BOTS}")
        rig.settle()
        process.cpu_percent()
        time.sleep(1)
        busy.append(process.cpu_percent())
        found = latency("far", "crowded")
        sockets.append(sum(each.status == "ESTABLISHED" for each in process.net_connections("tcp")))
        stack.check()
        stack.retire([bots])
        time.sleep(1)  # the gateway closes their connections
        return found

    with _counting_connections(rig) as connections:
        rounds = in_turn(
            _ROUNDS,
            local=lambda: latency("near", "local"),
            remote=lambda: latency("far", "remote"),
            crowded=crowded,
        )
    return {
        "median ms, remote to local": summary(rounds, "remote", "local"),
        "median ms, with waiting bots to without": summary(rounds, "crowded", "remote"),
        "p99 ms": {name: statistics.quantiles(each, n=100)[98] for name, each in samples.items()},
        "the gateway": {
            "fewest open HTTP connections": min(sockets),
            "most database connections": max(connections),
            "percent of a core while the bots only wait": statistics.median(busy),
            "MB": process.memory_info().rss / 1e6,
        },
    }


def _start_gateway(rig: Rig, port: int) -> Child:
    """It has a login of its own, by which PostgreSQL can count its connections."""
    rig.sql("CREATE ROLE gateway LOGIN SUPERUSER")
    usual = rig.stack.env[DATABASE_URL]
    rig.stack.env[DATABASE_URL] = str(make_url(usual).set(username="gateway"))
    child = rig.stack.gateway(port)
    rig.stack.env[DATABASE_URL] = usual
    child.wait_ready()
    return child


@contextmanager
def _counting_connections(rig: Rig) -> Iterator[list[int]]:
    counts, done = list[int](), threading.Event()

    def count() -> None:
        while not done.wait(0.25):
            counts.append(rig.sql(_CONNECTIONS))

    (thread := threading.Thread(target=count)).start()
    try:
        yield counts
    finally:
        done.set()
        thread.join()
