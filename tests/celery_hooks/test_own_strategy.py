"""A task with a `Strategy` of its own runs as a plain Celery task, or not at all."""

import os

from tests.support import assert_one_line, command, until

APP = "tests.celery_hooks.own_strategy"


def test_a_worker_refuses_it_as_a_job(app):
    done = command("-A", APP, "worker", module="celery", env={**os.environ, "AS_JOB": "1"})
    assert_one_line(done, "'tests.gathers' has a Strategy of its own.*outbox=False")


def test_it_runs_without_the_outbox_and_a_job_of_it_fails(app, world, cluster, configure):
    configure(max_lost_deliveries=1)
    cluster.app_path = APP
    cluster.standard()
    job = world.reach(app.send_task("tests.gathers", ["by name"]), "failed")
    assert "outbox=False" in job.error
    assert not (world.folder / "by name").exists()

    @app.task(name="tests.gathers", outbox=False, shared=False)
    def gathers(label):
        pass

    gathers.delay("plain")
    ran = world.folder / "plain"
    until(lambda: ran.exists() and ran.read_text() == "ran")
    assert world.count("jobs", "task = 'tests.gathers'") == 1
