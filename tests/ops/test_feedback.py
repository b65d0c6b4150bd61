"""The pages tell an operator what is wrong and what an action did, in Chromium under a prefix."""

import os
import re
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from taskqueues import Limit
from taskqueues.cron.sweep import sweep
from taskqueues.testing import drain
from tests.ops.conftest import put_on_probation, start
from tests.ops.test_pages import MARKUP, press, reported
from tests.ops.workflows import function
from tests.project import add, echo, raises
from tests.support import declare

URL = "https://example.test/" + "a1b2c3d4" * 20


@pytest.fixture
def base(cluster, page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.emulate_media(color_scheme="dark")
    return start(cluster, "--url_prefix=flower")


def look(page, name):
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png")


def warned(page, text):
    expect(page.locator("#tq-outcome.alert-warning")).to_contain_text(text)


def test_a_mistyped_key_gets_a_warning_and_the_focus_stays(app, world, base, page):
    task = declare(app, "export", Limit("exports", rate="1/d", per="tenant"))
    world.enqueue_all([task.s()] * 4, tags={"tenant": "acme"})
    drain()
    for number in range(8):
        app.jobs.pause(tags={"other": str(number)})
    page.goto(f"{base}/limits")
    expect(page.get_by_role("region", name="Keys")).to_contain_text(re.compile(r"acme[^3]*3"))
    for label, field, value in (("Set", "Rate", "5/d"), ("Pause", "Seconds", "60")):
        form = page.locator("form", has=page.get_by_label(field))
        form.get_by_label("Key").fill("Acme")
        form.get_by_label(field).fill(value)
        with page.expect_navigation():
            press(page, label, form)
        warned(page, "did you mean 'acme'?")
        expect(form.get_by_role("button")).to_be_focused()
        for part in (form.get_by_role("button"), page.get_by_role("status")):
            expect(part).to_be_in_viewport()
    look(page, "key")
    pauses = page.get_by_role("region", name="Pauses")
    pauses.get_by_role("button", name="Resume").last.click()
    expect(pauses).to_be_focused()  # and not another row's button


def test_a_failing_cron_job_comes_first_and_a_resumed_cursor_is_not_failing(
    app, world, base, page, cli
):
    app.crons.start("a sound one", "triggered", add.s(1, 2))
    app.crons.start("z broken", "triggered", raises.s("no"))
    app.crons.trigger("a sound one"), app.crons.trigger("z broken"), drain(propagate=False)
    app.cursors.set("export", datetime.now(UTC))
    world.sql("UPDATE taskqueues.cursors SET held = true, error = 'did not finish in time'")
    page.goto(f"{base}/schedules")
    rows = page.get_by_role("region", name="Cron jobs").locator("tbody tr")
    expect(rows.first).to_contain_text(re.compile(r"z broken\s+failing"))
    look(page, "cron")
    cursors = page.get_by_role("region", name="Rolling cursors")
    press(page, "Resume", cursors)
    expect(cursors.locator(".badge")).to_have_text("due")
    page.goto(f"{base}/schedules?q=failing")
    expect(rows).to_have_count(1)
    page.get_by_role("link", name="See why").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("failed")

    world.advance(20 * 86_400), sweep(app._producer, world.parts.settings)
    assert re.search(r"z broken +failing.*\na sound one +idle", cli("cron", "list"))
    assert [each["name"] for each in cli("cron", "list", "--failing", "--json")] == ["z broken"]
    app.crons.start("z broken", "triggered", add.s(1, 2)), app.crons.trigger("z broken"), drain()
    assert cli("cron", "list", "--failing") == "No cron job is failing.\n"


def test_a_bot_on_probation_and_a_bot_that_has_gone(app, world, base, page):
    put_on_probation(world, "mac", f"OSError: cannot fetch {URL}")
    app.matcher.assert_bot({"id": "sound"})
    world.sql("UPDATE taskqueues.bots SET node = 'w@host' WHERE id = 'mac'")
    page.goto(f"{base}/bots?state=probation")
    badges = page.get_by_role("region", name="Bots").locator(".badge")
    expect(badges).to_have_text(["probation"])
    expect(badges).to_have_class(re.compile("warning"))
    link = page.get_by_role("link", name="The last failed job")
    expect(link).to_have_attribute("href", "/flower/jobs/last-job")
    look(page, "probation")
    app.matcher.cleanup_after_bot("mac")
    assert page.goto(f"{base}/bots/mac").status == 200
    expect(page.locator("main")).to_contain_text("This bot has gone")
    look(page, "gone")
    page.get_by_role("link", name="Its jobs").click()
    expect(page.get_by_label("Worker")).to_have_value("w@host")
    assert page.goto(f"{base}/bots/suond").status == 404
    expect(page.locator("main")).to_contain_text("did you mean 'sound'?")


def test_a_second_approver_is_told_that_nothing_was_sent(world, base, page):
    result = function(("wait_for", "approve", None), ("wait_for", "approve", None))
    # The first approval has only been stored, or the job has already gone on to its next wait.
    for go_on in (drain, lambda: None):
        page.goto(f"{base}/jobs/{result.id}")
        page.get_by_label("Value, as JSON").fill("2")
        world.app.jobs.emit("approve", 1, to=result.id), go_on()
        with page.expect_navigation():
            press(page, "Emit")
        warned(page, "was not sent")
    drain()
    assert (result.get(), world.count("job_events")) == (1, 0)


def test_a_retry_in_an_outage_says_that_nothing_happened(app, world, base, page, postgres):
    result = world.enqueue(raises.s("no"))
    drain(propagate=False)
    main = page.locator("main")
    page.goto(f"{base}/jobs/{result.id}")
    for label in ("Retry", "Retry 1 job"):
        postgres.stop()
        press(page, label)
        expect(main).to_contain_text("Nothing was changed: PostgreSQL is unavailable")
        look(page, "outage")
        postgres.start()
        expect(main).not_to_contain_text("PostgreSQL is unavailable")
    reported(page, "changed nothing")
    look(page, "after-outage")
    press(page, "Retry"), press(page, "Retry 1 job")
    reported(page, "Retried")
    expect(page.get_by_role("button", name="Cancel")).to_be_focused()


def test_each_page_has_its_own_title_and_wraps_a_long_url(app, world, base, page):
    app.crons.start(MARKUP, "@daily", add.s(1, 2))
    app.matcher.assert_bot({"id": "box", "url": URL})
    jobs = [
        world.enqueue(echo.s(URL), tags={"url": URL[:120]}),
        world.enqueue(raises.s(URL)),
        function(("step", "fetch", URL), ("wait_for", URL, None)),
    ]
    paths = ["bots", "bots/box", "jobs", "jobs?state=failed", "failures", "schedules", "limits"]
    paths += [f"schedules/{MARKUP}", f"actions/retry?job={jobs[1].id}"]
    paths += [f"jobs/{job.id}" for job in jobs]
    titles = set()
    for number, path in enumerate(paths):
        page.goto(f"{base}/{path}")
        titles.add(page.title())
        for box in page.locator(".broker-table-card, .tq-wraps").all():
            assert box.evaluate("box => box.scrollWidth <= box.clientWidth"), path
        for part in page.locator("main :is(.tq-long, code)").all():
            assert part.bounding_box()["width"] <= 390, path
        look(page, f"url-{number}")
    assert len(titles) == len(paths)
    assert {f"{MARKUP} · Schedules · Flower", "Failures · Flower"} <= titles


def test_a_refresh_leaves_what_a_script_has_drawn_and_announces_itself(base, page):
    def with_a_chart(route):
        response = route.fetch()
        chart = f'<div data-key="chart" data-drawn="{"x-refresh" in route.request.headers}"></div>'
        route.fulfill(response=response, body=response.text().replace("<form", f"{chart}<form", 1))

    page.route("**/bots", with_a_chart)
    page.goto(f"{base}/bots")
    chart = page.locator("[data-drawn]")
    chart.evaluate("chart => chart.append('drawn')")
    page.evaluate("new Promise(done => document.addEventListener('tq-refreshed', () => done()))")
    assert (chart.get_attribute("data-drawn"), chart.text_content()) == ("True", "drawn")
