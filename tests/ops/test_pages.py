"""An operator's work, done in Chromium and checked in the database."""

import http.client
import os
import re
from datetime import UTC, datetime, timedelta
from urllib.parse import quote, urlsplit

import pytest
from celery import chord
from playwright.sync_api import expect

from taskqueues import Limit
from taskqueues.store.flow_control import key_limits
from taskqueues.testing import drain
from tests.nginx import start_nginx
from tests.ops.conftest import start
from tests.project import add, boom, counts_up, effect, raises, total
from tests.support import ROOT, declare, fetch, until

MARKUP = "<img src=x onerror=document.body.remove()>"

expect.set_options(timeout=30_000)


def press(page, label, within=None):
    (within or page).get_by_role("button", name=label, exact=True).click()


def reported(page, text):
    expect(page.get_by_role("status")).to_contain_text(text)


def test_from_an_outage_to_its_retry_behind_nginx(app, world, cluster, page, tmp_path):
    world.enqueue_all([raises.s(f"timed out on order {n}") for n in range(7)], tags={"t": "acme"})
    world.enqueue_all([raises.s("100% _full")] * 2)
    world.enqueue_all([add.s(1, 2)] * 3, countdown=600)
    drain(propagate=False)
    app.crons.start("c", "@daily", add.s(1, 2))
    direct = start(cluster, "--basic_auth=ops:s3cret", "--url_prefix=flower")
    manual = (ROOT / "docs/dashboard.md").read_text()
    location = re.search(r"```nginx\n(.*?)```", manual, re.DOTALL)[1]
    location = location.replace("127.0.0.1:5555", urlsplit(direct).netloc)
    base = f"http://127.0.0.1:{start_nginx(cluster, tmp_path, location)}/flower"
    rows = page.locator("tbody tr")

    page.goto(f"{base}/jobs")
    expect(rows).to_have_count(12)
    expect(page.get_by_role("button", name="all that match")).to_have_count(0)
    page.get_by_label("own jobs").check()
    press(page, "Search")
    expect(rows).to_have_count(13)
    for label, typed, count in (("Error", "% _", 2), ("Tags", "t=acme", 7), ("Since", "0s", 0)):
        page.goto(f"{base}/jobs")
        page.get_by_label(label, exact=True).fill(typed)
        page.keyboard.press("Enter")
        page.wait_for_url(re.compile(f"{label.lower()}=[^&]"))
        expect(rows).to_have_count(count)

    page.goto(f"{base}/jobs")
    press(page, "Group failures")
    expect(rows).to_have_count(2)
    press(page, "Retry", rows.filter(has_text="timed out"))
    expect(page.get_by_role("heading")).to_have_text("Retry 7 jobs?")
    assert app.jobs.count(state="failed") == 9
    press(page, "Retry 7 jobs")
    reported(page, "Retried 7 jobs")
    assert app.jobs.count(state="pending", tags={"t": "acme"}) == 7

    page.goto(f"{base}/jobs?task={add.name}")
    press(page, "Cancel all that match")
    page.wait_for_url(re.compile("cancel-many"))
    late = world.enqueue(add.s(1, 2), countdown=600)
    press(page, "Cancel 3 jobs")
    reported(page, "Cancelled 3 jobs")
    page.get_by_label("Id", exact=True).fill(f" {late.id} ")
    press(page, "Search")
    press(page, "Cancel")
    press(page, "Cancel 1 job")
    reported(page, late.id)
    assert app.jobs.count(state="cancelled") == 4
    log = cluster.roles[0].output()
    assert re.search(r"'ops' from 127.0.0.1 asked for retry-many .*: Retried 7 jobs", log)
    assert "s3cret" not in log


def test_a_running_job_and_its_bot(app, world, cluster, page):
    app.matcher.assert_task({"os": "a"})  # no scan runs here, so the first poll must find the queue
    cluster.relay(), cluster.bot("box", "os=a")
    result = world.enqueue(effect.s("long", "never"), dimensions={"os": "a"})
    [started] = until(world.starts)
    page.goto(f"{start(cluster)}/bots")
    page.get_by_role("link", name="box@local").click()
    expect(page.get_by_role("region", name="Serves")).to_contain_text("os=a")
    page.get_by_label("Reason").fill("fan")
    press(page, "Quarantine")
    reported(page, "Quarantined")
    assert world.sql("SELECT reason FROM taskqueues.quarantines") == [("fan",)]
    press(page, "Release")
    reported(page, "Released")
    assert not world.count("quarantines")
    page.get_by_role("link", name=result.id).click()
    press(page, "Terminate")
    press(page, "Terminate 1 job")
    expect(page.get_by_role("region", name="Attempts")).to_contain_text("cancelled")
    until(lambda: not os.path.exists(f"/proc/{started['pid']}"))  # noqa: PTH110


def test_a_delayed_job_can_be_run_now(app, world, cluster, page):
    cluster.standard()
    result = effect.apply_async(["late"], countdown=3600)
    page.goto(f"{start(cluster)}/jobs/{result.id}")
    press(page, "Run now")
    reported(page, "is due now")
    world.reach(result, "succeeded")


def test_pauses_limits_and_schedules(app, world, cluster, page):
    world.enqueue_all([declare(app, "slow", Limit("vendor", rate="1/d")).s()] * 3)
    app.crons.start("nightly", "@daily", add.s(1, 2))
    app.cursors.set("export", datetime.now(UTC))
    world.sql("UPDATE taskqueues.cursors SET held = true")
    drain()
    base = start(cluster)
    page.goto(f"{base}/limits")
    expect(page.get_by_role("row", name="vendor").get_by_role("cell").nth(4)).to_have_text("2")
    page.get_by_label("Task", exact=True).fill("slow")
    press(page, "Pause these jobs")
    expect(page.get_by_role("region", name="Pauses")).to_contain_text("task slow")
    assert world.count("pauses", "task = 'slow'")
    press(page, "Resume")
    reported(page, "Resumed")
    page.get_by_label("Rate").fill("5/s")
    press(page, "Set")
    reported(page, "Overrode")
    assert (world.count("pauses"), world.count("limits", "per_second = 5")) == (0, 1)
    press(page, "Reset")
    reported(page, "Reset")
    assert not world.count("limits", "per_second = 5")

    page.goto(f"{base}/schedules")
    crons = page.get_by_role("region", name="Cron jobs")
    for label, done, enabled in (("Pause", "Paused", 0), ("Resume", "Resumed", 1)):
        press(page, label, crons)
        reported(page, done)
        assert world.count("crons", "enabled") == enabled
    press(page, "Resume", page.get_by_role("region", name="Rolling cursors"))
    reported(page, "Resumed cursor")
    assert not world.count("cursors", "held")
    press(page, "Trigger")
    crons.get_by_role("link", name="nightly").click()
    page.get_by_role("link", name="A run").click()
    page.wait_for_url(f"**/jobs/{app.jobs.list(task=add)[0].id}")


CONTRAST = """element => {
    const light = color => {
        const [r, g, b] = color.match(/[\\d.]+/g).map(v => v / 255)
            .map(v => v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const style = getComputedStyle(element);
    const ratio = light(style.color) / light(style.backgroundColor);
    return Math.max(ratio, 1 / ratio);
}"""
# From the top of a row to the end of its last badge or button. One that is off to the side fails.
TALLEST_ROW_HEAD = """Math.max(0, ...[...document.querySelectorAll("thead + tbody tr")].flatMap(
    row => [...row.querySelectorAll("td:first-child, .badge, button")].map(part => {
        const box = part.getBoundingClientRect();
        return box.right > innerWidth ? Infinity : box.bottom - row.getBoundingClientRect().top;
    })))"""


@pytest.fixture
def crowded(app, world, cluster):
    """Something for every page, with long names and markup. Gives the pages' addresses."""
    long, has = "v" * 256, {f"key{n}": "value" for n in range(40)}
    app.matcher.assert_bot({"id": MARKUP, "os": "Linux", "long": long, **has})
    stuck = world.enqueue(add.s(1, 2), dimensions={"os": "linux", "long": long}, tags={"t": MARKUP})
    world.enqueue_all([add.s(1, 2)] * 3, dimensions={"os": "Linux", "long": long, "x": MARKUP})
    failed = boom.si(MARKUP).set(task_id=f"a/b?{MARKUP}")
    world.enqueue(add.s(1, 1) | chord([add.s(2), failed], total.s()))
    world.enqueue_all([declare(app, MARKUP, Limit("vendor", rate="1/d")).s()] * 3)
    app.crons.start(MARKUP, "0 9 * * *", add.s(1, 2), dimensions={"os": "none"})
    app.cursors.set("export", datetime.now(UTC) - timedelta(days=2), scope=MARKUP)
    world.advance(86_400), drain(propagate=False), world.advance(86_400), drain(propagate=False)
    app.jobs.pause(tags={"t": MARKUP})
    app.matcher.assert_bot({"id": MARKUP, "os": "Linux", "long": long, **has})
    world.advance(70)
    base = start(cluster)
    paths = ["queues", "bots", f"bots/{quote(MARKUP)}", "jobs", "failures", "schedules", "limits"]
    paths += [f"jobs/{stuck.id}", f"jobs/{quote(failed.id, safe='')}"]
    paths += [f"actions/retry-many?error={quote(MARKUP)}", f"schedules/{quote(MARKUP)}"]
    until(lambda: fetch(f"{base}/queues").status == 200)
    return [f"{base}/{path}" for path in paths]


def test_every_page_is_readable_and_keeps_text_as_text(crowded, page):
    folder = os.environ.get("SCREENSHOTS")
    looks = [(390, "dark"), (1280, "light"), (390, "light"), (1280, "dark")]
    for width, theme in looks if folder else looks[:2]:
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=theme)
        for number, url in enumerate(crowded):
            assert page.goto(url).status == 200
            assert MARKUP in page.inner_text("main")
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.evaluate(TALLEST_ROW_HEAD) < 500
            assert not page.locator("main [title]").count()
            for control in page.locator("main button, main .form-control").all()[:3]:
                assert control.evaluate(CONTRAST) >= 4.5
            if folder:
                page.screenshot(path=f"{folder}/{width}-{theme}-{number}.png", full_page=True)
    texts = [fetch(url).text for url in crowded]
    assert "silent for " in texts[1]
    assert "expire before any worker takes them" in texts[5]
    assert "but 1 bot has os=Linux" in texts[7]
    assert "cut off" in texts[8]
    assert "in boom" in texts[8]
    assert "in trace_task" not in texts[8]


def test_a_refresh_keeps_the_focus_and_shows_progress(app, world, cluster, page):
    cluster.standard()
    result = world.enqueue(counts_up.s("gate", 1))
    base = start(cluster)
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{base}/jobs")
    page.get_by_role("link", name=result.id).focus()
    page.wait_for_selector("[data-refreshed]")
    page.keyboard.press("Enter")
    world.reach(result, "running")
    app.backend.store_result(result.id, {"done": 3}, "PROGRESS")
    expect(page.get_by_role("region", name="Progress")).to_contain_text('PROGRESS {"done": 3}')
    world.open("gate")
    expect(page.get_by_role("region", name="Result")).to_contain_text('"done"')


def post(base, **headers):
    """Send the same token in the cookie and the form, as a page of ours would."""
    connection = http.client.HTTPConnection(urlsplit(base).netloc)
    headers = {"Cookie": "_xsrf=ab", "Content-Type": "application/x-www-form-urlencoded", **headers}
    connection.request("POST", "/actions/pause", "tags=t%3D1&back=//elsewhere&_xsrf=ab", headers)
    with connection.getresponse() as response:
        return response.status, response.headers["Location"]


def test_no_other_site_can_act_even_without_a_login(app, world, cluster):
    base = start(cluster)
    assert fetch(f"{base}/actions/pause?task=t").status == 404
    for headers in (
        {"Cookie": ""},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "elsewhere.test", "Sec-Fetch-Site": "same-origin"},
    ):
        assert post(base, **headers)[0] == 403
    assert not world.count("pauses")
    assert post(base) == (303, "/jobs")
    assert world.count("pauses")


@pytest.mark.parametrize(("option", "status"), [("--read_only", 403), ("--basic_auth=a:b", 401)])
def test_actions_need_the_login_and_are_absent_if_read_only(app, world, cluster, option, status):
    result, base = world.enqueue(add.s(1, 2)), start(cluster, option)
    assert post(base)[0] == status
    assert not world.count("pauses")
    for path in ("limits", f"jobs/{result.id}", "jobs?state=pending"):
        assert ("/actions/" in fetch(f"{base}/{path}", "a:b").text) == (status == 401)


def test_keys_and_pauses_of_a_limit(app, world, cluster, page):
    limit = Limit("exports", rate="1/d", per="tenant")
    task = declare(app, "export", limit, Limit("vendor", concurrency=5))
    [*_, waiting] = world.enqueue_all([task.s()] * 3, tags={"tenant": MARKUP})
    drain()
    plans = {f"t{number}": {"rate": "2/d"} for number in range(60)}
    world.db.transact(lambda sql: key_limits.put(sql, limit, plans))
    app.limits.pause("exports", 600, key=" padded ")
    base = start(cluster)
    page.goto(f"{base}/limits")
    row = page.get_by_role("region", name="Limits").get_by_role("row", name="exports")
    keys = page.get_by_role("region", name="Keys").locator("tbody tr")
    expect(keys).to_have_count(50)
    press(page, "Resume", keys.first)
    reported(page, "Resumed the key")

    row.get_by_label("Key").first.fill(MARKUP)
    row.get_by_label("Rate").fill("3/d")
    press(page, "Set", row)
    expect(keys.filter(has_text=MARKUP)).to_contain_text("rate=3/d")
    for key in (MARKUP, ""):
        row.get_by_label("Key").last.fill(key)
        row.get_by_label("Seconds").fill("1h")
        press(page, "Pause", row)
        expect(keys.first if key else row).to_contain_text("paused for")
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/keys.png", full_page=True)
    assert "The limit &#x27;exports&#x27; is paused" in fetch(f"{base}/jobs/{waiting.id}").text
    press(page, "Resume whole limit", row)
    reported(page, "Resumed the limit")
    press(page, "Resume", keys.first)
    reported(page, "Resumed the key")
    assert not world.count("limit_pauses")

    page.get_by_role("link", name="Next").click()
    expect(keys).to_have_count(11)
    page.get_by_label("Find a key").fill("t42")
    press(page, "Filter")
    expect(keys).to_have_count(1)
    press(page, "Reset", keys)
    reported(page, "Reset the key 't42'")
    assert world.count("key_limits") == 60
