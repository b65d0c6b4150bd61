"""What the commands and the pages say of runs that outlast a cancel, and of bots in trouble."""

import os
import re
import signal

import pytest
from celery import shared_task
from playwright.sync_api import expect

from taskqueues import current_job
from taskqueues.matching import bots
from taskqueues.matching.bots import Owner
from taskqueues.matching.identity import Bot
from taskqueues.ops.explain.nearest_bots import hidden_difference
from tests.ops.conftest import start
from tests.ops.test_pages import MARKUP, press, reported
from tests.project import add, effect, note_start, wait_at
from tests.support import PATIENCE, until

HAS_TASKS = True


@shared_task(bind=True, resources={"gpu": 1})
def saves_and_waits(self):
    current_job().save_checkpoint(MARKUP + "x" * 6000)
    note_start(self, "saved")
    wait_at("never")


def test_a_cancelled_run_shows_what_it_holds_until_it_is_terminated(app, world, cluster, cli, page):
    cluster.relay(), cluster.bot("box", "os=a", options=["--device=gpu=7"])
    result = saves_and_waits.delay()
    base = start(cluster)
    until(world.starts)
    assert "--terminate" in cli("jobs", "cancel", result.id)

    [bot] = cli("bots", "list", "--json")
    assert (bot["running"], bot["stopping"], bot["in_use"]) == (0, 1, {"gpu": 1})
    assert "gpu=7" in cli("bots", "show", "box@local")
    [run] = cli("bots", "show", "box@local", "--json")["jobs"]
    assert (run["id"], run["stopping"], run["devices"]) == (result.id, True, {"gpu": ["7"]})
    assert cli("jobs", "list", "--state=cancelled", "--json")[0]["stopping"]
    assert cli("status", "--json", code=3)["stopping"] == 1
    assert "cancelled, stopping" in cli("jobs", "list")
    assert "It holds gpu=7" in cli("explain", result.id)
    job = cli("jobs", "show", result.id, "--json")
    assert (job["state"], job["stopping"]) == ("cancelled", True)
    assert job["checkpoint"] == f'"{MARKUP}'.ljust(5000, "x") + " [...]"
    assert re.search(r"\n1 +box@local .* gpu=7", cli("jobs", "show", result.id))
    assert job["holds"] == job["history"][0]["devices"] == {"gpu": ["7"]}
    assert job["checkpoint_age_seconds"] >= 0

    page.goto(f"{base}/bots")
    expect(page.get_by_role("region", name="Bots")).to_contain_text("stopping: 1")
    page.get_by_role("link", name="box@local").click()
    expect(page.get_by_role("row").filter(has_text=result.id)).to_contain_text("gpu=7")
    page.get_by_role("link", name=result.id).click()
    expect(page.get_by_role("region", name="Attempts")).to_contain_text("gpu=7")
    expect(page.get_by_role("region", name="Job", exact=True)).to_contain_text(MARKUP)
    press(page, "Terminate")
    press(page, "Terminate 1 job")
    reported(page, "Terminated")
    until(lambda: not cli("bots", "list", "--json")[0]["in_use"])

    for starts, which in enumerate(([result.id], [f"--task={saves_and_waits.name}"]), 2):
        app.jobs.retry(result.id)
        until(lambda: len(world.starts()) == starts)  # noqa: B023
        app.jobs.cancel(result.id)
        cli("jobs", "cancel", "--terminate", *which)
        until(lambda: not cli("jobs", "show", result.id, "--json")["stopping"])


@pytest.mark.parametrize("pool", ["prefork", "solo"])
def test_a_busy_bot_drains_and_is_no_capacity(world, cluster, cli, configure, pool):
    configure(bot_poll_seconds=0.2)
    cluster.relay()
    worker = cluster.bot("box", "os=a", options=[f"--pool={pool}"])
    result = world.enqueue(effect.s("long", "gate"), dimensions={"os": "a"})
    until(world.starts)
    os.kill(worker.pid, signal.SIGTERM)
    until(lambda: "draining" in cli("bots", "list"))
    [bot] = cli("bots", "list", "--json")
    assert (bot["state"], bot["draining"], bot["running"]) == ("draining", True, 1)
    status = cli("status", "--json", code=3)
    assert (status["live_bots"], status["draining_bots"]) == (0, 1)
    assert "box@local is draining" in cli("explain", "--dimension=os=a", code=3)
    until(lambda: "draining" in cli("explain", result.id))
    world.open("gate")
    assert result.get(PATIENCE) == "long"
    worker.wait(PATIENCE)
    assert cli("bots", "list", "--json") == []


def test_the_worker_that_replaces_a_draining_one_is_live(app, world, cli):
    bot, old, new = Bot.of({"id": "box"}), Owner("box", "old"), Owner("box", "new")
    bots.poll(world.db, world.parts.settings, bot, old)
    bots.note_draining(world.db, "box", old.process)
    assert "draining" in cli("bots", "list")
    assert bots.poll(world.db, world.parts.settings, bot, new).rival is None
    bots.note_draining(world.db, "box", old.process)
    assert cli("bots", "list", "--json")[0]["state"] == "live"


def test_silent_bots_are_marked_and_a_stopped_ones_quarantine_can_be_released(
    app, world, cluster, cli, page, configure
):
    configure(bot_seen_seconds=250)  # so that the sound bot does not fall silent meanwhile
    result = world.enqueue(add.s(1, 2), dimensions={"os": "a"})
    app.matcher.assert_bot({"id": "killed", "os": "a"})
    world.advance(world.parts.settings.bot_silent_seconds + 1)
    app.matcher.assert_bot({"id": "sound", "os": "a"})
    app.matcher.quarantine("repaired", "fan")

    said = cli("explain", "--dimension=os=a")
    assert "2 live bots, 1 of them silent" in said
    assert "killed (silent for" in said
    assert list(cli("explain", "--dimension=os=a", "--json")["silent_bots"]) == ["killed"]
    assert "2 (1 silent)" in cli("queues")
    assert [each["silent"] for each in cli("queues", "--json") if each["dimensions"]] == [1]
    listed = cli("bots", "list")
    assert "silent for" in listed
    assert "quarantined, stopped" in listed
    killed, repaired, _ = cli("bots", "list", "--json")
    assert (killed["state"], killed["silent_seconds"] > 250) == ("live", True)
    assert (repaired["state"], repaired["seen_at"]) == ("quarantined", None)
    status = cli("status", "--json", code=3)
    assert (status["silent_bots"], status["quarantined_bots"]) == (1, 1)

    base = start(cluster)
    page.goto(f"{base}/jobs/{result.id}")
    expect(page.get_by_text("silent for")).to_be_visible()
    page.goto(f"{base}/queues")
    expect(page.get_by_text("silent: 1")).to_be_visible()
    page.goto(f"{base}/bots")
    page.get_by_role("link", name="repaired").click()
    press(page, "Release")
    reported(page, "Released")
    expect(page.locator("tbody tr")).to_have_count(2)


def test_explain_names_the_character_that_nobody_can_see(app, cli):
    app.matcher.assert_bot({"id": "b", "model": "Pixel\xa08", "vram": "8\u200b0"})
    said = cli("explain", "--dimension=model=Pixel 8", "--dimension=vram>=24", code=3)
    assert "U+00A0 NO-BREAK SPACE where the job has U+0020 SPACE" in said
    assert "is not a number: it has U+200B ZERO WIDTH SPACE" in said


@pytest.mark.parametrize(
    ("needed", "had", "named"),
    [
        ("Mac", "\u041c\u0430\u0441", "CYRILLIC CAPITAL LETTER EM"),
        ("a-1", "a\u20131", "EN DASH"),
        ("a\ufe0fb", "ab", "nothing where the job has U+FE0F"),
        ("a b", "a  b", "U+0020 SPACE where the job has nothing"),
        ("ab", "a\u3164b", "HANGUL FILLER"),
        ("Mac", "Max", None),
        ("北京", "上海", None),
    ],
)
def test_look_alikes(needed, had, named):
    found = hidden_difference(needed, had)
    assert named in found if named else found is None
