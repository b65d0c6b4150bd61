"""An action on the pages does what was confirmed, once, and a refusal loses nothing."""

import re

from playwright.sync_api import expect

from taskqueues import Limit
from taskqueues.dashboard.state import BoundedCache
from taskqueues.testing import drain
from tests.ops.conftest import start
from tests.ops.test_pages import press, reported
from tests.project import add, echo, raises
from tests.support import declare, fetch


def test_a_bulk_action_takes_only_the_jobs_that_were_counted(app, world, cluster, page):
    old, *_ = world.enqueue_all([raises.s("card \x1b declined")] * 5)
    world.enqueue_all([raises.s("odd")] * 2, queue="odd")
    drain(propagate=False)
    world.sql("UPDATE taskqueues.ended_jobs SET error = '', cause = '' WHERE queue = 'odd'")
    gone, *_ = world.enqueue_all([add.s(1, 2)] * 3, countdown=600)
    base = start(cluster)

    page.goto(f"{base}/failures")
    press(page, "Retry", page.get_by_role("row", name="declined"))
    expect(page.get_by_role("heading")).to_have_text("Retry 5 jobs?")
    page.get_by_role("link", name="Go back").click()
    press(page, "Retry", page.get_by_role("row", name="one of them"))
    press(page, "Retry 2 jobs")
    reported(page, "Retried 2 jobs")
    assert app.jobs.count(state="failed") == 5

    page.goto(f"{base}/actions/retry-many?until=1h")
    expect(page.get_by_role("heading")).to_have_text("No job to retry")
    expect(page.locator("main button")).to_have_count(0)

    page.goto(f"{base}/jobs")
    for state in ("pending", "queued"):
        page.get_by_label(state).check()
    press(page, "Search")
    press(page, "Cancel all that match")
    expect(page.locator(".alert .badge")).to_have_text("pending: 5")
    app.jobs.cancel(gone.id), app.jobs.retry(old.id)  # still five match, but not the same five
    press(page, "Cancel 5 jobs")
    reported(page, "Cancelled 4 of 5 jobs")
    assert [job.id for job in app.jobs.list(state="pending")] == [old.id]

    page.goto(f"{base}/actions/retry-many?state=failed")
    page.locator("[name=intent]").evaluate("input => input.value = 'of another Flower'")
    press(page, "Retry 4 jobs")
    expect(page.get_by_role("alert")).to_contain_text("none was changed")
    assert app.jobs.count(state="failed") == 4
    assert fetch(f"{base}/actions/retry?job=none").status == 404
    assert (
        "is pending; there is nothing to retry" in fetch(f"{base}/actions/retry?job={old.id}").text
    )


def test_a_bulk_retry_takes_cancelled_and_expired_jobs_only_if_asked(app, world, cluster, page):
    failed, cancelled = raises.delay("bad"), raises.apply_async(["unwanted"], countdown=600)
    expired = raises.apply_async(["late"], expires=-1)
    app.jobs.cancel(cancelled.id)
    drain(propagate=False)
    base = start(cluster)

    def states():
        return [world.job(each).state for each in (failed, cancelled, expired)]

    assert states() == ["failed", "cancelled", "expired"]
    page.goto(f"{base}/jobs?task={raises.name}")
    press(page, "Retry all that match")
    press(page, "Retry 1 job")
    reported(page, "Retried 1 job")
    assert states() == ["pending", "cancelled", "expired"]

    for state in ("cancelled", "expired"):
        page.get_by_label(state).check()
    press(page, "Search")
    press(page, "Retry all that match")
    press(page, "Retry 2 jobs")
    reported(page, "Retried 2 jobs")
    assert states() == ["pending"] * 3


def test_one_intent_acts_once_even_across_a_refresh(app, world, cluster, page):
    app.crons.start("nightly", "@daily", echo.s(), overlap="allow")
    page.goto(f"{start(cluster)}/schedules")
    trigger = page.get_by_role("button", name="Trigger")
    twice = """async ({form}) => Promise.all([1, 2].map(() => fetch(
        form.action, {method: "POST", body: new FormData(form), redirect: "manual"})))"""
    trigger.evaluate(twice)
    assert app.jobs.count(task=echo) == 1

    page.reload()
    trigger.dblclick(delay=60)
    reported(page, "Triggered")
    assert app.jobs.count(task=echo) == 2

    trigger.hover()
    with page.expect_response(lambda response: "x-refresh" in response.request.headers):
        page.mouse.down()
        app.crons.start("a new row above it", "@daily", add.s(1, 2))
    with page.expect_navigation():
        page.mouse.up()
    assert (app.jobs.count(task=echo), app.jobs.count(task=add)) == (3, 0)


def test_a_refusal_and_a_refresh_keep_what_was_typed(app, world, cluster, page, postgres):
    world.enqueue(
        declare(app, "shop.mail", Limit("vendor", rate="1/d")).s(), dimensions={"os": "Mac"}
    )
    app.limits.set("vendor", rate="2/d")
    page.goto(f"{start(cluster)}/limits")
    expect(page.locator("datalist option[value='shop.mail']")).to_have_count(1)
    for label, typed, meant in (("Task", "mail", "shop.mail"), ("Dimensions", "os=mac", "os=Mac")):
        field = page.get_by_label(label, exact=True)
        field.fill(typed)
        press(page, "Pause these jobs")
        expect(page.locator("form").get_by_role("alert")).to_contain_text(f"mean '{meant}'?")
        expect(field).to_have_value(typed)
        field.fill("")
    assert not world.count("pauses")
    page.get_by_label("Tags").fill("tenant=acmee")
    press(page, "Pause these jobs")
    reported(page, "No job has the tag 'tenant=acmee' yet")

    row = page.get_by_role("row", name="vendor")
    row.get_by_label("Rate").fill("fast")
    row.get_by_label("Burst").fill("3")
    press(page, "Set")
    expect(row.get_by_role("alert")).to_contain_text("rate is 'fast'")
    page.wait_for_load_state()  # its script moves the focus
    expect(row.get_by_role("textbox").first).to_be_focused()
    row.get_by_label("Seconds").fill("9")
    app.limits.set("vendor", rate=100)
    expect(row).to_contain_text("rate=100/s")
    assert [each.input_value() for each in row.get_by_role("textbox").all()] == [
        "",
        "fast",
        "3",
        "9",
    ]
    expect(row.get_by_label("Seconds")).to_be_focused()
    expect(page.locator("#tq-age")).to_have_text(re.compile(r"As of .*Z, \ds ago"))

    postgres.kill()
    expect(page.locator("#tq-stale")).to_contain_text(re.compile("out of date. .*PostgreSQL"))
    expect(row.get_by_label("Rate")).to_have_value("fast")
    postgres.start()


def test_flower_forgets_the_oldest_first():
    cache = BoundedCache(10)
    for key in "abc":
        cache.put(key, key, 4)
    assert [cache.get("a"), cache.take("b"), cache.take("b")] == [None, "b", None]
    cache.put("d", "d", 6)
    assert cache.get("c") == "c"
    cache.put("huge", "kept", 99)
    assert [cache.get("d"), cache.get("huge")] == [None, "kept"]
