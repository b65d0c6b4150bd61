"""The released code itself, taken from git, beside this code during an upgrade."""

import os
import signal
import subprocess
import sys

import celery
import pytest

from taskqueues.local.child import stop_all
from taskqueues.version import VERSION
from tests.support import PATIENCE, ROOT, Cluster, command, until

pytestmark = pytest.mark.skipif(celery.VERSION < (5, 7), reason="those releases need Celery 5.7")

COMMITS = {"0003": "d4d1e24", "0007": "72d0acc", "0015": "ff57eaa"}

PRODUCER = """
import sys
from celery import chord
from taskqueues import Slice, enqueue, enqueue_many
from tests.project import add, app, effect, total

print(app.jobs.get(effect.delay("before").id).state, flush=True)
sys.stdin.readline()
with app.engine.begin() as connection:
    first = enqueue(connection, effect.s("keyed"), key="k")
    assert enqueue(connection, effect.s("merged"), key="k").id == first.id
    enqueue_many(connection, [effect.s(f"many {n}") for n in range(2)], countdown=0.1)
    enqueue(connection, effect.s("sliced"), slices=[Slice({"os": "a"}, 600, True)])
    summed = enqueue(connection, chord([add.s(1, 2), add.s(3, 4) | add.s(5)], total.s()))
with app.engine.connect() as connection:
    enqueue(connection, effect.s("rolled back"))
try:
    add.apply_async((1, 2), task_id=first.id)
except Exception as error:
    print(str(error).splitlines()[0], flush=True)
print(summed.get(60), first.get(60), app.jobs.get(first.id).state, flush=True)
print(add.apply_async((1, 2), task_id=first.id).get(60), flush=True)
"""


@pytest.fixture
def released(tmp_path_factory, revision):
    """A folder with the released package, and the project of its tests."""
    archive = subprocess.run(
        ["git", "archive", COMMITS[revision], "taskqueues", "tests"], cwd=ROOT, capture_output=True
    )
    if archive.returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the git history is not here")
    folder = tmp_path_factory.mktemp("released")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


@pytest.fixture
def database_url(make_database, released, revision):
    url = make_database("template0")
    env = os.environ | {"TASKQUEUES_DATABASE_URL": url}
    assert revision in command("migrate", cwd=released, env=env).stdout
    return url


@pytest.fixture
def old_cluster(cluster, released):
    old = Cluster(
        "tests.project", cluster.folder, {"PYTHONPATH": str(released), "PYTHONSAFEPATH": "1"}
    )
    old.roles = cluster.roles
    return old


@pytest.mark.parametrize("revision", ["0007", "0015"])
def test_an_old_producer_with_its_own_grants_outlives_the_migration(world, cli, cluster, released):
    role = f"old_producer_{os.getpid()}_{released.name}"
    world.sql(f"""
        CREATE TABLE effects (label text, worker text);
        CREATE ROLE {role} LOGIN; GRANT USAGE ON SCHEMA taskqueues TO {role};
        GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA taskqueues TO {role};
        GRANT USAGE ON ALL SEQUENCES IN SCHEMA taskqueues TO {role}
    """)
    url = world.parts.settings.database_url.replace("postgres@", f"{role}@")
    with subprocess.Popen(
        [sys.executable, "-c", PRODUCER],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        cwd=released,
        env=os.environ | {"TASKQUEUES_DATABASE_URL": url},
    ) as producer:
        assert producer.stdout.readline() == "pending\n"
        assert "Migrated" in cli("migrate")
        print(file=producer.stdin, flush=True)
        assert "belongs to a job that has not ended" in producer.stdout.readline()
        cluster.standard()
        cluster.bot("b", "os=a")
        assert producer.communicate(timeout=PATIENCE)[0] == "15 keyed succeeded\n3\n"
    world.all_ended()
    assert world.effects() == dict.fromkeys(["before", "keyed", "many 0", "many 1", "sliced"], 1)


def test_migrate_refuses_while_old_roles_live_and_they_cannot_start_afterwards(
    app, cli, old_cluster, released
):
    roles = [old_cluster.relay(), old_cluster.plain_worker(), old_cluster.bot("b", "os=a")]
    old_cluster.wait_ready()
    for role, named in zip(roles, ("a relay on", "a worker on", "the worker b@local"), strict=True):
        until(lambda named=named: named in cli("migrate", code=1))
        role.stop() if role is roles[0] else role.signal_group(signal.SIGKILL)
    app.close()
    until(lambda: "Migrated" in command("migrate").stdout, patience=25)  # sooner than any time-out
    assert "pip install --upgrade" in command("relay", cwd=released).stderr


@pytest.mark.parametrize("revision", ["0007", "0015"])
def test_the_upgrade_steps_of_the_changelog_lose_no_job(
    app, world, cli, old_cluster, cluster, released
):
    def send_as_released(label, gate=None):
        script = f"""
from celery import chord, group
from tests.project import add, app, batched, effect
effect.delay({label!r}, {gate!r})
group(batched.si(f"{label} {{n}}", "session") for n in range(12)).delay()
chord([add.s(1, 2)] * 2, effect.si("{label} routed").set(dimensions={{"os": "a"}})).delay()
"""
        subprocess.run([sys.executable, "-c", script], cwd=released, check=True)

    world.sql("CREATE TABLE effects (label text, worker text)")
    relay = old_cluster.relay("old relay")
    workers = [old_cluster.plain_worker("old"), old_cluster.bot("old bot", "os=a")]
    old_cluster.wait_ready()
    send_as_released("running", "gate")
    until(lambda: world.starts("running"))
    assert "are done; stop them" in cli("migrate", code=1)
    send_as_released("after the refusal")
    world.open("gate")
    until(lambda: len(world.effects()) == 2 * 14)

    stop_all(workers)
    send_as_released("in Redis")
    until(lambda: world.count("live_jobs", "queued_at IS NOT NULL"))
    relay.stop()
    assert "Migrated" in cli("migrate")
    send_as_released("after the migration")
    cluster.relay(), cluster.plain_worker("new"), cluster.bot("new bot", "os=a")
    until(lambda: len(world.effects()) == 4 * 14)
    world.all_ended()
    assert set(world.effects().values()) == {1}
    assert len(world.starts()) == 4 * 14
    assert cli("status", "--json", code=3)["versions"] == {
        "relay": {VERSION: 1},
        "worker": {VERSION: 2},
    }
