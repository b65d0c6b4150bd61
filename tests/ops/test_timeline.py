"""A workflow's times, in its tree and on its timeline."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from celery import group, shared_task
from playwright.sync_api import expect

from taskqueues import current_job
from taskqueues.dashboard.job_timeline import axis
from taskqueues.testing import drain
from tests.cli.test_workflows import fails
from tests.ops.conftest import start
from tests.ops.test_pages import MARKUP, press, reported
from tests.ops.workflows import function, started
from tests.project import echo

EIGHT = datetime(2030, 1, 31, 8, tzinfo=UTC)


class StillClock:
    """The database's clock, which moves only when a test or a task says so."""

    def __init__(self, world):
        self.world, self.now = world, EIGHT
        self.go(0)

    def go(self, seconds):
        self.now += timedelta(seconds=seconds)
        self.world.stop_clock_at(self.now)


CLOCKS = []


@pytest.fixture
def clock(world):
    CLOCKS[:] = [StillClock(world)]
    return CLOCKS[0]


@shared_task
def takes(seconds):
    CLOCKS[0].go(seconds)


def refuse():
    raise ValueError(MARKUP)


@shared_task
def releases(size):
    job = current_job()
    members = [echo.si(n) for n in range(size)]
    members[-4:] = [takes.si(20).set(task_id="slow"), *(fails(f"bad{n}") for n in range(3))]
    try:
        job.call("test", group(members))
    except ValueError:
        with pytest.raises(ValueError, match="img"):
            job.step("report", refuse)
    for number in range(size // 4):
        job.step(f"note {number}", int)
    job.wait_for("approve")


def test_the_tree_gives_waits_runs_and_workers(cli, clock, world):
    result = (takes.si(30).set(task_id="a") | takes.si(5).set(task_id="b", countdown=60)).delay()
    clock.go(10)
    assert "pending  a  waited 10s\n" in cli("jobs", "tree", result.id)
    drain()
    assert "a  2030-01-31 08:00:10Z  waited 10s, ran 30s on drain" in cli("jobs", "tree", "b")
    first, second = cli("jobs", "tree", "b", "--json")["chain"]
    assert (first["waited_seconds"], first["ran_seconds"], first["worker"]) == (10, 30, "drain")
    assert first["attempts"][0]["ended_at"] == "2030-01-31T08:00:40+00:00"
    assert (second["waited_seconds"], second["attempts"]) == (None, [])

    sleeper = function(("sleep", "soak", 5))
    clock.go(7)
    drain()
    shown = cli("jobs", "tree", sleeper.id, "--json")
    assert (shown["waited_seconds"], shown["parts"][0]["seconds"]) == (2, 7)
    world.sql("UPDATE taskqueues.attempts SET due_at = NULL, task = NULL, queue = NULL")
    assert cli("jobs", "tree", sleeper.id, "--json")["attempts"][0]["due_at"] is None


@pytest.mark.parametrize(
    ("seconds", "ticks"),
    [(0, "0 1ms"), (0.7, "0 200ms 400ms 600ms 800ms"), (170, "0 1m 2m 3m"), (9e5, "0 5d 10d 15d")],
)
def test_the_axis_has_round_ticks(seconds, ticks):
    assert axis(seconds)[0] == ticks.split()


def test_a_caught_failure_in_a_large_group_is_found(cli, clock, cluster, page):
    result = releases.delay(204)
    clock.go(10)
    drain(propagate=False)
    clock.go(20)
    text = cli("jobs", "tree", result.id)
    assert re.search(r"group of 204, .*slowest 20s  201 succeeded, 3 failed", text)
    for line in (
        "failed  bad0",
        "failed  bad1",
        "failed  bad2",
        "succeeded  slow",
        "report  failed",
    ):
        assert line in text

    base = start(cluster, "--url_prefix=flower")
    page.goto(f"{base}/jobs/{result.id}")
    timeline = page.get_by_role("region", name="Workflow")
    lanes = timeline.locator(".tq-lane")
    expect(lanes.filter(has_text="raises")).to_have_count(3)
    expect(lanes.filter(has_text="step report")).to_contain_text(MARKUP)
    expect(lanes.filter(has_text="takes")).to_contain_text(
        re.compile(r"slowest[\s\S]*20s on drain")
    )
    expect(timeline.locator(".tq-ticks > span")).to_have_text(
        ["0", "10s", "20s", "30s", "40s", "50s"]
    )
    for width, scheme in ((1280, "light"), (375, "dark")):
        page.set_viewport_size({"width": width, "height": 900})
        page.emulate_media(color_scheme=scheme)
        for name, kind, seconds in (
            ("releases", "waiting", (0, 10)),
            ("takes", "running", (10, 20)),
            ("event approve", "suspended", (30, 20)),
        ):
            lane = lanes.filter(has_text=name)
            track = lane.locator(".tq-track").bounding_box()
            bar = lane.locator(f".tq-bar-{kind}").first.bounding_box()
            drawn = [50 * x / track["width"] for x in (bar["x"] - track["x"], bar["width"])]
            assert drawn == pytest.approx(seconds, abs=0.5)
        assert page.evaluate("document.documentElement.scrollWidth") <= width

    page.get_by_role("link", name="Show every step").click()
    expect(lanes.filter(has_text="echo")).to_have_count(200)
    page.get_by_role("link", name="List all 204 members").click()
    expect(page.get_by_text("1 to 50 of 204")).to_be_visible()
    expect(page.locator("tbody tr").first).to_contain_text("slow")
    page.go_back()
    page.get_by_role("link", name="failed: 3").click()
    expect(page.locator("tbody tr")).to_have_count(3)


def test_a_groups_failures_are_all_listed_and_retried(app, cluster, page):
    result = started(group(fails(f"bad{n}") for n in range(25)))
    page.goto(f"{start(cluster)}/jobs")
    page.get_by_label("Id", exact=True).fill(repr(result.id))
    press(page, "Search")
    page.get_by_role("link", name="List them all").click()
    expect(page.locator("tbody tr")).to_have_count(25)
    page.go_back()
    press(page, "Retry")
    page.get_by_role("button", name=re.compile("Retry .")).click()
    reported(page, "Retried")
    assert app.jobs.count(state="pending") == 25
