"""What the runbook says about a database that has been restored from a backup."""

import subprocess

import pytest

from taskqueues.local.binaries import postgres_folder
from tests.conftest import admin
from tests.project import effect
from tests.support import PATIENCE, until


@pytest.mark.parametrize("stops_processes", [True, False])
def test_jobs_go_on_from_the_backup(
    app, world, cluster, configure, postgres, database_url, scratch, stops_processes
):
    def run(name, *argv):
        major = int(world.value("SHOW server_version_num")) // 10_000
        subprocess.run([postgres_folder(major) / name, *argv], check=True, timeout=PATIENCE)

    configure(lease_seconds=3)
    relay, worker = cluster.relay(), cluster.worker("w", "--concurrency=1")
    done = effect.delay("done")
    done.get(PATIENCE)
    running = effect.delay("running", "gate")
    until(lambda: world.starts("running"))
    queued = effect.delay("queued")
    world.reach(queued, "queued")
    run("pg_dump", "--format=custom", f"--file={scratch / 'backup'}", database_url)

    world.open("gate")
    queued.get(PATIENCE), running.get(PATIENCE)
    # One job since the backup is running at the restore, and another has its message in Redis.
    later = [effect.delay("later", "second gate")]
    until(lambda: world.starts("later"))
    later.append(effect.delay("latest"))
    world.reach(later[1], "queued")
    if stops_processes:
        relay.kill(), worker.kill()
    name = world.value("SELECT current_database()")
    admin(postgres, f"CREATE DATABASE {name}_restored")
    run("pg_restore", f"--dbname={postgres.url(f'{name}_restored')}", scratch / "backup")
    admin(postgres, f"DROP DATABASE {name} WITH (FORCE)")
    admin(postgres, f"ALTER DATABASE {name}_restored RENAME TO {name}")
    app.engine.dispose()
    world.open("second gate")
    if stops_processes:
        cluster.role("new relay", ["taskqueues", "relay"], "Relay ready")
        cluster.worker("new", "--concurrency=1")

    # These take the numbers that the lost jobs had, since the sequence has gone back too.
    effect.delay("new"), effect.delay("newer")
    world.all_ended()
    assert world.effects() == dict.fromkeys(["done", "running", "queued", "new", "newer"], 1)
    starts = [len(world.starts(label)) for label in ("done", "running", "queued", "latest")]
    assert starts == [1, 2, 2, 0]
    assert not world.count("jobs", "id = ANY(:ids)", ids=[each.id for each in later])
