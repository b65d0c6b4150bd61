"""The Django app, with real commands and workers."""

import json
import re

import pytest
from celery import Celery
from sqlalchemy import make_url

from tests.support import PATIENCE, command, frozen, until

SITE = "tests.contrib.site"
DRIVERS = pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])


@pytest.fixture
def site(app, cluster, database_url, monkeypatch):
    """The test's own `app` is on the same database, and knows nothing of Django."""
    app.engine.connect().close()
    monkeypatch.delenv("TASKQUEUES_DATABASE_URL")
    monkeypatch.setenv("SITE_DATABASE_URL", database_url)
    cluster.app_path = f"{SITE}.celery"
    return cluster


def manage(*argv, code=0):
    done = command(argv[0], f"--settings={SITE}.settings", *argv[1:], module="django")
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


def shell(program):
    imports = f"from {SITE}.tasks import *; import os"
    return manage("shell", "--verbosity=0", "--command", f"{imports}\n{program}")


def users(world):
    return sorted(row.username for row in world.sql("SELECT username FROM auth_user"))


def test_under_djangos_test_runner(site, world, monkeypatch, database_url):
    monkeypatch.setenv("SITE_DRIVER", "psycopg2")
    monkeypatch.setenv("TASKQUEUES_DATABASE_URL", database_url)
    monkeypatch.delenv("TASKQUEUES_BROKER_URL")
    assert "Ran 18 tests" in manage("test", f"{SITE}.cases", f"{SITE}.views", "--noinput")
    assert not world.count("jobs")


def test_under_pytest_django(site):
    argv = ["-c", "/dev/null", "-p", "no:cacheprovider", f"--ds={SITE}.settings", "--no-migrations"]
    done = command(*argv, "--pyargs", f"{SITE}.cases", module="pytest")
    assert done.returncode == 0, done.stdout
    assert "14 passed" in done.stdout


@pytest.mark.parametrize("runner", ["django", "pytest"])
def test_a_suite_on_sqlite_passes_and_leaves_the_real_jobs_alone(
    site, app, world, monkeypatch, database_url, runner
):
    lite = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(world.folder / "db.sqlite3")}
    settings = {"DATABASES": {"default": lite}, "CELERY_TASK_ALWAYS_EAGER": True}
    monkeypatch.setenv("SITE_SETTINGS", json.dumps(settings))
    app.send_task("echo")
    if runner == "django":
        assert "taskqueues." not in manage("migrate")
        assert "Ran 4 tests" in manage("test", f"{SITE}.eager")
    else:
        monkeypatch.setenv("TASKQUEUES_DATABASE_URL", database_url)
        argv = ["-c", "/dev/null", "-p", "no:cacheprovider", f"--ds={SITE}.settings"]
        done = command(*argv, "--pyargs", f"{SITE}.eager", module="pytest")
        assert "4 passed" in done.stdout, done.stdout
    assert world.count("jobs") == 1


def test_migrate_check_sees_the_librarys_tables(site, world, monkeypatch):
    monkeypatch.setenv("SITE_APPS", SITE)
    assert "the site's migrate" in manage("migrate")
    manage("migrate", "--check")
    world.sql("DROP SCHEMA taskqueues CASCADE")
    assert "no taskqueues tables" in manage("migrate", "--check", code=1)


def test_a_function_that_workers_lack_is_offered_again(site, app, world, monkeypatch):
    def enqueue():
        with monkeypatch.context() as new:
            new.setenv("SITE_IS_NEW", "1")
            return app.AsyncResult(shell("print(added.enqueue().id)").strip())

    def seen_by_old_code(result):
        return shell(f"""found = divide.get_backend().get_result("{result.id}")
print(found.task.name, found.status, found.attempts)""").strip()

    site.relay()
    old, never = site.worker("old", "--concurrency=1"), enqueue()
    until(lambda: world.outcomes(never)[:2] == ["unknown_task"] * 2)
    world.advance(86_400)
    world.reach(never, "failed")
    assert f"does not know the task '{SITE}.tasks.added'" in world.job(never).error

    result = enqueue()
    until(lambda: "unknown_task" in world.outcomes(result))
    site.retire([old])
    assert seen_by_old_code(result) == "added READY 0"
    monkeypatch.setenv("SITE_IS_NEW", "1")
    site.worker("new", "--concurrency=1")
    assert result.get(60) == 1


def test_django_celery_email_delivers_every_mail_that_failed_once(site, world, monkeypatch):
    settings = {
        "EMAIL_BACKEND": "djcelery_email.backends.CeleryEmailBackend",
        "CELERY_EMAIL_BACKEND": f"{SITE}.mail.FailsOnce",
        "CELERY_EMAIL_TASK_CONFIG": {"default_retry_delay": 0},
        "CELERY_IMPORTS": ["djcelery_email.tasks"],
    }
    monkeypatch.setenv("SITE_APPS", "djcelery_email")
    monkeypatch.setenv("SITE_SETTINGS", json.dumps(settings))
    site.relay(), site.worker("w", "--concurrency=1")
    shell("""from django.core.mail import send_mass_mail
send_mass_mail([(subject, "", "a@example.com", ["b@example.com"]) for subject in "abc"])""")
    until(lambda: not world.count("live_jobs", "task LIKE 'djcelery%'"))
    delivered = {path.name: path.read_text() for path in world.folder.glob("delivered *")}
    assert delivered == {f"delivered {subject}": "x" for subject in "abc"}


@DRIVERS
def test_a_frozen_workers_writes_never_commit(site, app, world, configure, monkeypatch, driver):
    monkeypatch.setenv("SITE_DRIVER", driver)
    configure(lease_seconds=2)
    manage("migrate")
    site.relay()
    first = site.worker("first", "--concurrency=1")
    result = app.send_task("write", ["a", "wait"])
    until((world.folder / "a started").exists)
    with frozen(first):
        second = site.worker("second", "--concurrency=1")
        until(lambda: (world.folder / "a started").read_text() == "xx")
        world.open("gate")
        assert result.get(60) == "a"
    site.retire([first])
    assert app.send_task("write", ["b", "disconnect"]).get(60) == "b"
    with Celery(broker=app.conf.broker_url, set_as_current=False) as old_producer:
        old_producer.send_task("write", ["plain", "retry"])
    until(lambda: world.count("jobs", "task = 'echo'") == 3)
    site.retire([second])
    assert users(world) == ["a by second@local", "b by second@local", "plain by second@local"]
    assert world.count("jobs", "task = 'echo'") == 3
    assert {path.name: path.read_text() for path in world.folder.glob("* committed *")} == {
        "a committed as SUCCESS": "x",
        "b committed as SUCCESS": "x",
        "plain committed as SUCCESS": "x",
    }


def test_a_producer_that_dies_just_after_its_commit_loses_nothing(site, world):
    site.relay()
    shell("""with transaction.atomic():
        transaction.on_commit(lambda: os._exit(0))
        echo.delay()""")
    until(lambda: world.count("jobs", "task = 'echo' AND state = 'queued'"))


def test_with_jobs_in_another_database_a_send_in_a_block_is_refused(
    site, world, database_url, make_database, monkeypatch
):
    monkeypatch.setenv("TASKQUEUES_DATABASE_URL", database_url)
    assert "W001" not in manage("check", "--database=default")
    monkeypatch.setenv("SITE_DATABASE_URL", make_database("template0"))
    assert "taskqueues.W001" in manage("check", "--database=default")
    said = shell("""with transaction.atomic():
    try:
        echo.delay("refused")
    except Exception as error:
        print(error)
    echo.delay_on_commit("after")
    echo.apply_async(["at once"], transactional=False)""")
    assert "not in Django's database 'default'" in said
    sent = world.sql("SELECT CAST(body AS json) #>> '{0,0}' FROM all_jobs ORDER BY generation")
    assert sent == [("at once",), ("after",)]


def test_a_task_with_a_lock_is_sent_at_once_so_that_a_rollback_cannot_strand_its_lock(site, world):
    shell("""from celery import Task, current_app
base = type("QueueOnce", (Task,), {"__module__": "celery_once.tasks"})
@current_app.task(name="once", base=base)
def once(): pass
with transaction.atomic():
    once.delay()
    (once.s() | echo.s()).delay()
    transaction.set_rollback(True)""")
    assert world.count("jobs", "task = 'once'") == 2


def test_a_block_on_another_alias_is_joined_only_if_it_leads_to_the_jobs(
    site, world, make_database
):
    elsewhere = make_url(make_database("template0")).database
    said = shell(f"""from django.db import connections
for alias, change in (("same", {{}}), ("other", {{"NAME": {elsewhere!r}}})):
    connections.settings[alias] = connections.settings["default"] | change
    try:
        with transaction.atomic(alias):
            echo.delay(alias)
            transaction.set_rollback(True, alias)
    except Exception as error:
        print(error)""")
    assert re.findall(r"not in Django's database '(\w+)'", said) == ["other"]
    assert world.count("jobs") == 0


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"TASKQUEUES_DATABASE_ALIAS": "nope"}, "E001) TASKQUEUES_DATABASE_ALIAS is 'nope'"),
        ({"TASKQUEUES_DATABASE_ALIAS": "lite"}, "E002) The database 'lite' is sqlite"),
        ({"TASKQUEUES_APP": "nope"}, "E001) 'nope' has no taskqueues.App"),
    ],
)
def test_checks_catch_a_wrong_set_up(site, monkeypatch, settings, complaint):
    monkeypatch.setenv("SITE_SETTINGS", json.dumps(settings))
    assert complaint in manage("check", code=1)


def test_beside_django_celery_results(site, app, world, monkeypatch):
    def status(job_id):
        found = "SELECT status FROM django_celery_results_taskresult WHERE task_id = :id"
        return [row.status for row in world.sql(found, id=job_id)]

    monkeypatch.setenv("SITE_APPS", "django_celery_results")
    monkeypatch.setenv("SITE_SETTINGS", json.dumps({"CELERY_RESULT_BACKEND": "django-db"}))
    manage("migrate")
    site.relay(), site.system_worker(), site.bot("b", "os=a")
    routed = app.send_task("write", ["a"], dimensions={"os": "a"})
    expired = app.send_task("echo", dimensions={"os": "b"}, expires=0.1)
    cancelled = app.send_task("echo", countdown=600)
    assert "is cancelled" in manage("taskqueues", "jobs", "cancel", cancelled.id)
    assert "there is no job" in manage("taskqueues", "jobs", "show", "nope", code=1)
    until(lambda: status(routed.id) == ["SUCCESS"])
    until(lambda: status(expired.id) == status(cancelled.id) == ["REVOKED"])


def test_beside_django_celery_beat(site, world, configure, monkeypatch):
    def beat():
        argv = ["celery", "-A", site.app_path, "beat", "-l", "INFO", "-S", "django"]
        return site.role("beat", [*argv, "--max-interval=1"], "beat: Starting")

    def ticks(task):
        return (site.logs / "beat.log").read_text().count(f"({task})")

    monkeypatch.setenv("SITE_APPS", "django_celery_beat")
    monkeypatch.setenv("SITE_SCOPES", "a gone")
    configure(tidy_seconds=0.2, cursor_check_seconds=0.2)
    manage("migrate")
    first = beat()
    until(lambda: min(ticks("tidy-task-dimension-sets"), ticks(f"{SITE}.celery.daily") / 2) >= 3)
    site.retire([first])
    assert world.count("jobs", "task = 'tidy-task-dimension-sets'") == 1
    assert world.count("jobs", "task LIKE '%.daily'") <= 2

    monkeypatch.setenv("SITE_SCOPES", "a")
    beat(), site.standard()
    until(lambda: world.count("ended_jobs", "task LIKE '%.daily'") > 6)
    assert world.sql("SELECT DISTINCT scope FROM taskqueues.cursors") == [("a",)]


@pytest.mark.parametrize("pool", ["threads", "gevent"])
def test_a_hook_after_the_commit_gives_its_connection_back(site, app, world, monkeypatch, pool):
    manage("migrate")
    monkeypatch.setenv("SITE_OPTIONS", json.dumps({"pool": {"min_size": 1, "max_size": 2}}))
    site.relay(), site.worker("w", f"--pool={pool}", "--concurrency=6")
    for _ in range(12):
        app.send_task("counts_later")
    counted = world.folder / "counted 0"
    until(lambda: counted.exists() and len(counted.read_text()) == 12)


def test_the_async_orm_and_a_hooks_queries_work_in_the_asyncio_pool(site, app, world):
    manage("migrate")
    results = [app.send_task("creates", [f"user {n}"]) for n in range(30)]
    site.relay()
    worker = site.worker("w", "--pool=asyncio", "--concurrency=30")
    assert sorted(result.get(PATIENCE) for result in results) == users(world)
    assert (len(users(world)), (world.folder / "hook saw True").read_text()) == (30, "x" * 30)
    assert "Traceback" not in worker.output()


@DRIVERS
def test_changes_to_jobs_and_cron_jobs_join_the_open_block(site, app, world, monkeypatch, driver):
    monkeypatch.setenv("SITE_DRIVER", driver)
    manage("migrate")
    program = """
import pytest
from taskqueues import TaskQueuesError
with transaction.atomic():
    echo.delay("revoked").revoke()
    echo.apply_async(["many"], tags={"customer": "7"})
    assert app.jobs.cancel_many(tags={"customer": "7"}) == 1
    waiting = echo.apply_async(["now"], countdown=99, key="k")
    assert app.jobs.emit("approve", to=waiting.id)
with transaction.atomic():
    assert app.jobs.run_now(echo.apply_async(["now"], countdown=99, key="k").id)
with suppress(KeyError), transaction.atomic():
    assert app.jobs.cancel(waiting.id)
    assert app.jobs.retry_many(state="cancelled") == 3
    app.jobs.emit("approve")
    app.jobs.pause(task="echo")
    app.crons.start("report", "0 * * * *", echo.s())
    assert app.crons.get("report") and app.jobs.count(task="echo", state="cancelled") == 0
    for result in (app.crons.trigger("report"), waiting):
        with pytest.raises(TaskQueuesError):
            result.get(timeout=60)
    raise KeyError
"""
    shell(program)
    assert sorted(job.state for job in app.jobs.list(task="echo")) == ["cancelled"] * 2 + [
        "pending"
    ]
    assert (app.jobs.emit("approve"), app.jobs.pause(task="echo")) == (True, True)
    assert not app.crons.list()


def test_an_atomic_task_is_told_that_it_cannot_cancel_itself(site, app, world):
    manage("migrate")
    site.standard()
    assert "on_commit" in world.reach(app.send_task("calls_its_canceller"), "failed").error
    assert app.jobs.list(task="cancels_itself")[0].attempts == 1


def test_an_atomic_cursor_moves_only_with_its_writes(site, app, world):
    manage("migrate")
    site.standard()
    world.reach(app.send_task(f"{SITE}.tasks.bills"), "failed")
    assert not users(world)
    world.open("gate")
    world.reach(app.send_task(f"{SITE}.tasks.bills"), "succeeded")
    assert (users(world), (world.folder / "bills committed").read_text()) == (["bills"], "x")


def test_a_change_from_an_old_snapshot_fails_rather_than_miss_what_has_happened_since(site, app):
    manage("migrate")
    program = """
from concurrent.futures import ThreadPoolExecutor
import pytest
from celery import chord
from django.db import OperationalError, connection
def cancel_from_snapshot(job_id, meanwhile):
    with transaction.atomic():
        connection.cursor().execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        User.objects.count()
        ThreadPoolExecutor().submit(meanwhile).result()
        return app.jobs.cancel(job_id)
chord([echo.s(1).set(task_id=name) for name in "ab"], echo.s().set(task_id="body")).delay()
with pytest.raises(OperationalError, match="could not serialize"):
    cancel_from_snapshot("b", lambda: app.jobs.cancel("a"))
assert app.jobs.get("b").state == "pending"
assert cancel_from_snapshot("b", int)
"""
    shell(program)
    site.standard()
    until(app.AsyncResult("body").failed)
