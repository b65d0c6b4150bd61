"""Record what a release stores and prints, for later releases to be tested against.

Add here what the release can store that the last one could not. Then run, in a checkout of it:

    PROJECT_HAS_LIMITS=1 python -m tests.released.record FOLDER
"""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import sysconfig
from datetime import timedelta
from pathlib import Path

from celery import chord, group

from taskqueues import Slice, enqueue_many
from taskqueues.local.binaries import postgres_folder
from taskqueues.local.stack import local_stack
from tests import project
from tests.project import add, app, batched, boom, echo, effect, fails_until, flaky, slot, total
from tests.released import tasks
from tests.released.interface import describe, printed
from tests.support import PATIENCE, ROOT, Cluster, World, command, until

COMMANDS = [
    *("status", "queues", "bots list", "bots show quarantined", "cron list", "cron list hourly"),
    *("cursor list", "jobs list --limit=500", "explain --dimension=os=late", "explain routed"),
    *(f"jobs show {name}" for name in ("succeeded", "failed", "running", "sliced", "delayed")),
    *("limits list", "jobs failures", "jobs list --tag=tenant=acme", "jobs show spent"),
    *(f"jobs tree {name}" for name in ("chain-end", "chord-body", "cut-off", "failed-body")),
    *(f"explain {name}" for name in ("paused", "limited-1", "compared", "needs-gpu")),
    *(f"{verb} in-{wait}" for verb in ("jobs tree", "explain") for wait in ("call", "event")),
    *("jobs show counting", "jobs show in-sleep", "bots show phones", "tokens list"),
]
ELSEWHERE = {"queue": "elsewhere"}


def named(task, name, *args, **options):
    return task.si(*args).set(task_id=name, **options)


def end_some_jobs(world):
    named(echo, "succeeded", "a\0b 🦀", {"deep": [1.5, None]}).delay().get(PATIENCE)
    broken = named(boom, "failed", "failed", "mended") | named(effect, "cut-off", "cut-off")
    world.reach(broken.delay().parent, "failed")
    world.reach(named(flaky, "spent", "spent", 9).delay(), "failed")
    world.reach(named(effect, "expired", "expired", expires=0.1, **ELSEWHERE).delay(), "expired")
    nobody = [Slice({"os": "none"}, 60)]
    world.reach(named(effect, "refused", "refused", slices=nobody).delay(), "no_resource")
    app.jobs.cancel(named(effect, "cancelled", "cancelled", countdown=60).delay().id)
    saved = group(add.s(1, 1), add.s(2, 2)).apply_async(task_id="saved-group")
    saved.save()
    saved.get(PATIENCE)
    project.plain.apply_async(["plain"], task_id="plain").get(PATIENCE)
    members = [add.s(1, 2), named(fails_until, "failed-member", "mended")]
    body = chord(members, total.s().set(task_id="failed-body")).delay()
    until(body.failed)
    named(flaky, "retried", "retried", 2).delay().get(PATIENCE)


def leave_some_half_done(world):
    steps = [add.si(1, 2), add.s(3).set(**ELSEWHERE), add.s(4).set(task_id="chain-end")]
    (steps[0] | steps[1] | steps[2]).delay().parent.parent.get(PATIENCE)
    members = [add.s(1, 2), add.s(3, 4).set(**ELSEWHERE)]
    chord(members, total.s().set(task_id="chord-body")).delay().parent[0].get(PATIENCE)
    world.reach(named(effect, "queued", "queued", **ELSEWHERE).delay(), "queued")
    late = [Slice({"os": "none"}, 600, True), Slice({"os": "late"}, 86_400, True)]
    sliced = named(effect, "sliced", "sliced", slices=late).delay()
    until(lambda: world.job(sliced).queue)
    named(effect, "routed", "routed", dimensions={"os": "late"}).delay()
    world.reach(named(effect, "running", "running", "gate").delay(), "running")
    holder = project.two_at_once.si("limited-0", 0, "gate").set(task_id="limited-0")
    world.reach(holder.apply_async(tags={"tenant": "acme"}), "running")


def leave_some_held_back():
    acme = {"tags": {"tenant": "acme"}, "weight": 2}
    app.limits.set("slots", concurrency=1)
    for name in ("limited-1", "limited-2"):
        named(project.two_at_once, name, name, **acme).delay()
    named(project.paced, "paced", "paced").delay()
    app.jobs.pause(tags={"tenant": "late payer"})
    named(project.tagged, "paused", tags={"tenant": "late payer"}).delay()
    (named(add, "tagged-start", 1, 2) | named(project.tagged, "tagged-end")).apply_async(**acme)
    named(effect, "compared", "compared", dimensions={"os": "gpu", "vram": {">=": 24}}).delay()
    named(project.train, "needs-gpu", "needs-gpu").delay()
    (named(add, "before-skipped", 1, 2) | named(effect, "skipped", "skipped")).delay()
    app.jobs.cancel("skipped")
    named(effect, "debounced", "stale", key="d", countdown=900).delay()
    named(effect, "replacing", "debounced", key="d", on_key="replace", countdown=900).delay()


def leave_some_waiting(world):
    named(effect, "keyed", "keyed", key="k").delay()
    named(effect, "delayed", "delayed", countdown=900).delay()
    named(effect, "doomed", "doomed", countdown=900, expires=300).delay()
    named(effect, "unplaced", "unplaced", slices=[Slice({"os": "late"}, 86_400, True)]).delay()
    named(boom, "errback", "errback").apply_async(link_error=project.on_error.s())
    with app.engine.begin() as connection:
        enqueue_many(connection, [batched.s(f"batched {n}", "session") for n in range(5)])
    app.crons.start("hourly", "with 1h interval", slot.s())
    app.crons.start("manual", "triggered", effect.s("triggered"))
    app.crons.trigger("manual")
    app.crons.start("paused", "0 9 * * *", effect.s("paused"), timezone="Europe/Berlin")
    app.crons.pause("paused")
    app.cursors.set("export", world.value("SELECT now()") - timedelta(hours=36), scope="com")
    app.matcher.assert_bot({"id": "quarantined", "os": "late"})
    app.matcher.quarantine("quarantined", "a bad disk")
    app.matcher.assert_bot({"id": "idle", "os": "other", "pool": "farm"})


def leave_functions_waiting(world):
    for wait in ("call", "sleep", "event", "handled errors"):
        name = f"in-{wait.replace(' ', '-')}"
        named(tasks.function, name, name, wait).delay()
    named(tasks.function, "emitted", "emitted", "event").delay()
    world.reach(named(tasks.function, "bad-call", "bad-call", "failed call").delay(), "failed")
    world.reach(named(tasks.returns_a_set, "not-json").delay(), "failed")
    until(lambda: world.count("saved", "ended_at IS NULL AND error IS NULL") == 5)
    until(lambda: world.count("live_jobs", "due_at > now() + interval '1 minute'") == 5)
    named(effect, "idempotent", "idempotent", idempotency_key="i").delay().get(PATIENCE)
    named(tasks.counts, "counting").delay()
    until(lambda: "at 2" in app.jobs.log("counting"))
    for number in range(3):
        world.reach(named(tasks.doubles, f"batch-{number}", number).delay(), "queued")


def leave_what_operators_set(world):
    app.jobs.emit("go:emitted", "before")
    named(tasks.doubles, "batch-3", 3).delay()
    app.limits.set("slots", key="globex", concurrency=3)
    app.limits.pause("slots", timedelta(days=1), key="initech")
    named(project.two_at_once, "key-paused", "key-paused", tags={"tenant": "initech"}).delay()
    app.matcher.quarantine("phones", "a cracked screen", device="phone=A")
    needs = {"dimensions": {"os": "android"}, "resources": {"phone": 1}}
    named(project.train, "needs-phone", "needs-phone", **needs).delay()
    rights = {"shop": "--submit=tests.* --tag=tenant=acme", "office": "--work=office"}
    for name, flags in rights.items():
        assert not command("tokens", "create", name, *flags.split()).returncode
    world.sql(
        "UPDATE taskqueues.tokens SET digest = encode(sha256(CAST('tq_' || name AS bytea)), 'hex')"
    )


def anonymous(text):
    """Take out what tells of the machine that made the record."""
    for folder in (sysconfig.get_path("purelib"), sysconfig.get_path("stdlib"), str(ROOT)):
        text = text.replace(folder, "")
    return re.sub(rf"\b{re.escape(socket.gethostname())}\b", "host", text)


def without_comments(dump):
    """A blank line inside a value, as in a traceback, must stay."""
    return re.sub(r"(?m)^\n*--\n-- .*\n--\n+|^\\(un)?restrict .*\n", "", dump).rstrip() + "\n"


def record(folder):
    with local_stack(app, "tests.project") as stack:
        os.environ.update(stack.env, PROJECT_FOLDER=str(stack.folder))
        world = World(app, stack.redis, stack.folder)
        world.sql(project.TABLES)
        cluster = Cluster("tests.project", stack.folder, {"PROJECT_INCLUDES": tasks.__name__})
        stack.roles = cluster.roles
        worker = cluster.standard("--concurrency=4")
        phones = cluster.bot("phones", "id=phones", "os=android", options=["--device=phone=A,B"])
        phones.wait_ready()
        end_some_jobs(world)
        leave_functions_waiting(world)
        leave_some_half_done(world)
        for role in (worker, phones):
            role.signal_group(signal.SIGKILL)
        cluster.roles[0].stop()
        leave_some_waiting(world)
        leave_some_held_back()
        leave_what_operators_set(world)

        now = world.value("SELECT now()")
        world.stop_clock_at(now)
        outputs = {line: printed(line) for line in COMMANDS}
        argv = [postgres_folder(None) / "pg_dump", "--inserts", "--no-owner", stack.postgres.url()]
        dump = subprocess.check_output(argv, text=True)
        fields = {line: printed(line) for line in ("tidy", "submit any", "cron next @daily")}

    files = {"interface": describe(), "outputs": {"values": outputs, "fields": fields}}
    (folder / "dump.sql").write_text(anonymous(without_comments(dump)))
    for name, content in files.items():
        (folder / f"{name}.json").write_text(anonymous(json.dumps(content, indent=1)) + "\n")


if __name__ == "__main__":
    record(Path(sys.argv[1]))
