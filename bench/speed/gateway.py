"""How soon a remote worker starts a job, and how many it can hold over a slow network."""

import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
from sqlalchemy import make_url

from bench.remote_access import free_port, token_only
from bench.speed import crowd, delay, marks, ours
from bench.speed.latency import commit, milliseconds
from bench.speed.rig import Figures, Rig, in_turn, summary
from taskqueues import enqueue_many
from taskqueues.local.child import Child
from taskqueues.local.stack import DATABASE_URL

_ROUNDS, _SAMPLES = 3, 60
# Long enough for the job before to have ended.
_PAUSE = 0.06
_HELD, _ROUND_TRIP, _CANCELS = 1000, 0.2, 20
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


def far_away(rig: Rig) -> Figures:
    """One asyncio worker holds long jobs for three leases. Then some are terminated, one by one."""
    app, port, near_port = ours.app, free_port(), free_port()
    _start_gateway(rig, port)
    argv = ["bench.speed.delay", str(near_port), str(port), str(_ROUND_TRIP)]
    rig.stack.role("delay", argv, delay.READY).wait_ready()
    options = ("--pool=asyncio", f"--concurrency={_HELD}")
    rig.stack.worker("remote", *options, env=token_only(app, near_port, "far", "far")).wait_ready()

    def seconds_until(count: int) -> float:
        began = time.monotonic()
        while marks.count() < count:
            time.sleep(0.01)
        return time.monotonic() - began

    marks.clear()
    calls = [app.signature("until_stopped", [n], dimensions={"pool": "far"}) for n in range(_HELD)]
    with app.engine.begin() as connection:
        results = enqueue_many(connection, calls)
    to_start = seconds_until(_HELD)
    time.sleep(3 * app._parts.settings.lease_seconds)
    figures: dict[str, float] = {"seconds until all run": to_start, "starts": marks.count()}
    figures["attempts that have ended"] = rig.sql("SELECT count(*) FROM taskqueues.attempts")
    to_stop = list[float]()
    for number, result in enumerate(results[:_CANCELS]):
        time.sleep(number / _CANCELS)  # so that cancels fall all over the time between renewals
        count, began = marks.count(), time.monotonic()
        app.jobs.cancel(result.id, terminate=True)
        seconds_until(count + 1)
        to_stop.append(time.monotonic() - began)
    return {
        f"{_HELD} long jobs": figures,
        "seconds from a cancel to the stop": {
            "median": statistics.median(to_stop),
            "most": max(to_stop),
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
