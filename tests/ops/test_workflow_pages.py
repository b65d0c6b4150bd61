"""Workflows on the pages, in Chromium."""

from celery import chord, group
from playwright.sync_api import expect

from taskqueues.testing import drain
from tests.cli.test_workflows import FAR_AHEAD, fails, later
from tests.ops.conftest import start
from tests.ops.test_pages import MARKUP, press, reported
from tests.ops.workflows import function, started
from tests.project import total
from tests.support import fetch, until


def test_a_function_is_woken_approved_and_cancelled_from_its_page(app, cluster, page):
    event = f" ok {MARKUP}"
    tests = group(later("a"), later("b"))
    plan = [("sleep", "soak", 600), ("wait_for", event, None), ("call", "test", tests)]
    result, base = function(("step", "build", MARKUP), *plan), start(cluster)
    tree = page.get_by_role("region", name="Workflow")
    run_now = page.get_by_role("button", name="Run now")

    page.goto(f"{base}/jobs/{result.id}")
    expect(tree).to_contain_text(f'"{MARKUP}"')
    press(page, "Run now")
    reported(page, "is due now")
    drain()
    for path in ("/jobs", f"/jobs/{result.id}"):
        assert not FAR_AHEAD.search(fetch(base + path).text)
    metrics = until(lambda: "backlog_jobs{" in (text := fetch(f"{base}/metrics").text) and text)
    for name in ("backlog_jobs", "unserved_jobs", "oldest_wait_seconds"):
        assert f'taskqueues_{name}{{pool="queue:celery"}} 0.0' in metrics

    page.reload()
    expect(page.locator(".alert-secondary")).to_contain_text(repr(event))
    expect(run_now).to_have_count(0)
    press(page, "Emit")
    expect(page.get_by_text("for none, type null")).to_be_visible()
    page.get_by_label("Value, as JSON").fill("yes")
    press(page, "Emit")
    expect(page.get_by_text("is not JSON")).to_be_visible()
    page.get_by_label("Value, as JSON").fill('{"by": "ops"}')
    press(page, "Emit")
    reported(page, "Sent")
    drain()

    page.reload()
    expect(tree).to_contain_text('{"by": "ops"}')
    expect(page.get_by_role("region", name="Unfinished")).to_contain_text("It is due in")
    expect(run_now).to_have_count(0)
    tree.get_by_role("link").last.click()
    expect(page.get_by_role("link", name=result.id)).to_be_visible()
    press(page, "Cancel workflow")
    expect(page.get_by_text("It has 3 unfinished jobs")).to_be_visible()
    press(page, "Cancel workflow")
    reported(page, "Cancelled the workflow")
    assert {app.jobs.get(each).state for each in (result.id, "a", "b")} == {"cancelled"}
    expect(page.get_by_role("button", name="Cancel workflow")).to_have_count(0)


def test_a_chords_own_id_leads_to_its_failed_member(app, cluster, page):
    members = [fails("bad") if n == 70 else later(f"m{n}") for n in range(80)]
    result, lone = started(chord(members, total.s())), started(later("lone"))
    base, tree = start(cluster), page.get_by_role("region", name="Workflow")
    page.goto(f"{base}/jobs")
    page.get_by_label("Id", exact=True).fill(result.id)
    press(page, "Search")
    expect(page.get_by_role("region", name="Unfinished")).to_contain_text("no disk")
    expect(page.get_by_role("button", name="Cancel workflow")).to_be_visible()
    tree.get_by_role("link", name="raises").click()
    expect(tree).to_contain_text("failed ← this job")
    page.goto(f"{base}/jobs/{lone.id}")
    expect(page.get_by_role("button", name="Cancel")).to_have_count(1)
    assert fetch(f"{base}/jobs/none").status == 404
