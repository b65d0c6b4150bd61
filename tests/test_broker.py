"""Trouble with Redis: it is full, dead or a cluster, a sentinel is frozen, or an ACL forbids."""

import json
import re
import socket
from contextlib import ExitStack, closing

import pytest
from celery.exceptions import TimeoutError as ResultTimeout
from redis import Redis

from bench.chaos.trouble import full
from taskqueues import App, TaskQueuesError
from taskqueues.broker import marks
from taskqueues.broker.connection import Broker
from taskqueues.local.binaries import redis_program
from taskqueues.local.child import Child
from tests.ops.conftest import metrics, start
from tests.project import add, effect
from tests.support import PATIENCE, ROOT, assert_one_line, command, free_port, frozen, until


def test_a_full_redis_shows_stops_no_other_step_and_is_recovered_from(
    app, world, cli, cluster, redis
):
    relay, _, _ = cluster.relay(), cluster.beat(), cluster.system_worker()
    base = start(cluster)
    until(lambda: world.count("presence") == 3)
    with full(redis):
        result, doomed = effect.delay("x"), effect.apply_async(["never"], expires=1)
        worker = cluster.plain_worker()
        world.reach(doomed, "expired")
        until(lambda: world.count("presence", "trouble IS NOT NULL"))
        found = cli("status", "--json", code=3)
        assert "Redis refuses writes" in found["broker_error"]
        assert "publishing fails: Redis refuses writes" in found["failing_relays"][0]
        assert "A relay is FAILING" in cli("status", code=3)
        until(lambda: metrics(base).get(("taskqueues_failing_relays",)) == 1)
        assert metrics(base)["taskqueues_broker_writable",] == 0
        until(lambda: "maxmemory" in worker.output())
    assert result.get(PATIENCE) == "x"
    assert world.job(result).attempts == 1
    until(lambda: not world.count("presence", "trouble IS NOT NULL"))
    cli("status")
    until(lambda: metrics(base).get(("taskqueues_broker_writable",)) == 1)
    assert "tests.project" not in relay.output()  # a refused message is not logged


def test_a_fault_in_publishing_fails_no_job(world, cli, cluster):
    (world.folder / "broken.py").write_text(
        "from kombu.transport.redis import Channel\nfrom tests.project import app, folder\n"
        "encode = Channel.priority\ndef broken(self, *args):\n"
        "    if not (folder() / 'mended').exists(): raise AttributeError('after an upgrade')\n"
        "    return encode(self, *args)\n"
        "Channel.priority = broken\n"
    )
    cluster.plain_worker()
    cluster.app_path, cluster.env["PYTHONPATH"] = "broken", str(world.folder)
    cluster.relay()
    result = add.delay(1, 2)
    until(lambda: "AttributeError: after an upgrade" in cli("status", code=3))
    assert world.job(result).ended_at is None
    world.open("mended")
    assert result.get(PATIENCE) == 3


@pytest.fixture
def on_a_port(scratch):
    """Start a Redis on loopback, with these lines in its configuration."""
    with ExitStack() as undo:

        def run(*lines, flags=()):
            port = free_port()
            conf = scratch / f"{port}.conf"
            conf.write_text("\n".join([f"port {port}", "bind 127.0.0.1", f"dir {scratch}", *lines]))

            def listens():
                with socket.socket() as probe:
                    return probe.connect_ex(("127.0.0.1", port)) == 0

            child = Child("Redis", [redis_program(), conf, *flags], scratch / "log", ready=listens)
            undo.callback(child.kill)
            child.start()
            child.wait_ready()
            return child, port

        yield run


def test_every_role_fails_over_to_the_next_url(cluster, on_a_port, configure):
    (dead, first), (_, second) = on_a_port(), on_a_port()
    dead.kill()
    configure(broker_url=f"redis://127.0.0.1:{first};redis://127.0.0.1:{second}")
    cluster.standard()
    assert add.delay(1, 2).get(PATIENCE) == 3
    assert json.loads(command("status", "--json").stdout)["broker_error"] is None


@pytest.mark.timeout(60)
def test_time_outs_hold_for_a_frozen_sentinel(on_a_port):
    watch = f"sentinel monitor main 127.0.0.1 {on_a_port()[1]} 1"
    sentinels = [on_a_port(watch, flags=["--sentinel"]) for _ in range(2)]
    url = ";".join(f"sentinel://127.0.0.1:{port}" for _, port in sentinels)
    options = {"master_name": "main", "sentinel_kwargs": {"client_name": "ours"}}
    with (
        App(broker=url, broker_transport_options=options, set_as_current=False) as app,
        closing(Broker(app, timeout=0.5)) as broker,
        frozen(sentinels[0][0]),
    ):
        assert broker.trouble() is None


def test_sentinel_without_a_master_name_gets_one_line(app, configure):
    configure(broker_url=f"sentinel://:s3cret@127.0.0.1:{free_port()}")
    assert_one_line(command("relay"), "master_name")


@pytest.mark.old_celery
@pytest.mark.parametrize(
    ("has_slots", "database", "rights"),
    [(True, 0, "+@all"), (False, 0, "+@all"), (True, 3, "+@all"), (True, 0, "+ping +select")],
    ids=["with slots", "without slots", "database 3", "without INFO"],
)
def test_cluster_mode_is_refused_by_name(
    app, cli, on_a_port, configure, has_slots, database, rights
):
    _, port = on_a_port(
        "cluster-enabled yes", f"cluster-port {free_port()}", f"user proj on >s3cret ~* &* {rights}"
    )
    if has_slots:
        with Redis("127.0.0.1", port) as admin:
            admin.execute_command("CLUSTER", "ADDSLOTS", *range(2**14))
            until(lambda: b"cluster_state:ok" in admin.execute_command("CLUSTER", "INFO"))
    configure(broker_url=f"redis://proj:s3cret@127.0.0.1:{port}/{database}")
    refusal = "Redis is in cluster mode, which is not supported"

    assert_one_line(command("relay"), refusal)
    assert_one_line(command("-A", "tests.project", "worker", module="celery"), refusal)
    assert refusal in cli("status", "--json", code=3)["broker_error"]
    assert refusal in cli("explain", add.delay(1, 2).id, "--json", code=3)["summary"]


def test_a_worker_starts_while_redis_is_away(cluster, redis):
    redis.kill()
    worker = cluster.plain_worker()
    until(lambda: "Cannot connect" in worker.output())
    redis.start()
    redis.wait_ready()
    cluster.relay()
    assert add.delay(1, 2).get(PATIENCE) == 3


@pytest.fixture
def acl(app, on_a_port, configure):
    """Make the app a user with the documented ACL, and return an administrator's client."""
    [line] = re.findall(r"```text\n(ACL .*?)```", (ROOT / "docs/deployment.md").read_text(), re.S)
    _, port = on_a_port()
    configure(broker_url=f"redis://proj:s3cret@127.0.0.1:{port}")
    app.conf.broker_transport_options = {"global_keyprefix": "proj:"}
    with Redis("127.0.0.1", port, decode_responses=True) as admin:
        admin.execute_command(*line.replace("PASSWORD", "s3cret").split())
        yield admin


@pytest.mark.old_celery
def test_the_documented_acl_is_enough(acl, app, world, cluster):
    def denied():
        # redis-py tries to announce its version, and goes on if it may not.
        return [each["object"] for each in acl.acl_log() if not each["object"].startswith("client")]

    (world.folder / "prefixed.py").write_text(
        "from tests.project import app\n"
        "app.conf.broker_transport_options = {'global_keyprefix': 'proj:'}\n"
    )
    cluster.app_path, cluster.env["PYTHONPATH"] = "prefixed", str(world.folder)
    cluster.relay()
    bot = cluster.bot("b", "os=a", options=["--task-events"])
    result = add.apply_async((1, 2), dimensions={"os": "a"})
    until(lambda: denied() or "ready." in bot.output())
    assert denied() == []
    assert result.get(PATIENCE) == 3
    assert app.matcher.probably_has_capacity({"os": "b"}) is None
    assert app.control.ping(limit=1, timeout=PATIENCE)
    with app.connection_for_read() as connection:
        app.events.Receiver(connection).capture(limit=1, timeout=PATIENCE)
    assert world.parts.hints.trouble() is None
    bot.stop()
    assert denied() == []


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("resetkeys", "lacks a right.*key.*ACL"),
        ("resetchannels", "lacks a right.*channel.*ACL"),
        ("-eval", "lacks a right.*eval.*ACL"),
        ("resetpass", "refuses the login"),
    ],
)
def test_status_names_what_an_acl_lacks(acl, cli, change, cause):
    acl.execute_command("ACL", "SETUSER", "proj", change)
    said = cli("status", "--json", code=3)["broker_error"]
    assert re.search(cause, said)
    assert "s3cret" not in said


def test_what_a_script_or_a_waiter_may_not_do_is_named(acl, world, caplog):
    acl.execute_command("ACL", "SETUSER", "proj", "-pttl", "resetchannels")
    with pytest.raises(TaskQueuesError, match="lacks a right"), world.parts.hints.link() as link:
        marks.lengthen(link, ["mark"], 1, 1)
    with pytest.raises(ResultTimeout):
        add.delay(1, 2).get(0.05)
    assert re.search("Polling PostgreSQL.*lacks a right.*channel", caplog.text)
