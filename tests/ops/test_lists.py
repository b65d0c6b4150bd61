"""The pages' lists are complete, count their rows, and can be filtered."""

import html
import re
from datetime import UTC, datetime, timedelta

from taskqueues import enqueue_many
from taskqueues.testing import drain
from tests.ops.conftest import start
from tests.project import add, echo
from tests.support import fetch, until


def words(url):
    main = fetch(url).text.partition("<main")[2]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", main)).split())


def links(url, pattern):
    return list(map(html.unescape, re.findall(pattern, fetch(url).text)))


def test_jobs_come_once_each_while_the_list_changes(app, world, cluster):
    ids = {result.id for result in world.enqueue_all([add.s(1, 2)] * 120)}
    app.jobs.cancel_many(task=add)
    world.sql("UPDATE taskqueues.ended_jobs SET ended_at = now()")
    base, seen, queries = start(cluster), [], [""]
    assert "Jobs: 120" in words(f"{base}/jobs")
    while queries:
        seen += links(f"{base}/jobs{queries[0]}", r'href="/jobs/([^"]+)"')
        queries = links(f"{base}/jobs{queries[0]}", r'href="([^"]+)" rel="next"')
        world.enqueue(echo.s())  # it is listed before all of them
    assert (len(seen), set(seen)) == (120, ids)

    odd = world.enqueue(add.s(1, 2), tags={"t": "a, b=c"})
    [by_tag] = links(f"{base}/jobs/{odd.id}", r'href="(/jobs\?tags=[^"]+)"')
    assert links(base + by_tag, r'href="/jobs/([^"]+)"') == [odd.id]
    assert f"Did you mean {add.name!r}?" in words(f"{base}/jobs?task=add")
    until(lambda: "Did you mean 't=a, b=c'?" in words(f"{base}/jobs?tags=t%3DA"))
    facts = words(f"{base}/jobs/{seen[0]}")
    assert re.search(r"It was cancelled \w+ ago\. ", facts)
    assert not re.search("Error|Worker|Checkpoint|Lost|Attempts", facts)


def test_the_list_of_all_jobs_stops_counting_but_a_search_does_not(app, world, cluster):
    with app.engine.begin() as connection:
        first, *_ = enqueue_many(connection, [add.s(1, 2)] * 2101, queue="unserved")
    app.jobs.cancel(first.id)
    base = start(cluster)
    assert re.search(r"pending: 2,000\+ cancelled: 1 .* Jobs: 2,001\+", words(f"{base}/jobs"))
    assert "2,051 to 2,100 of 2,100+" in words(f"{base}/jobs?page=42")
    assert "pending: 2,100 " in words(f"{base}/jobs?state=pending")


def test_queues_bots_and_schedules(app, world, cluster, cli):
    for number in range(75):
        world.enqueue(add.s(1, 2), dimensions={"model": f"m{number:02}"})
        app.crons.start(f"report {number:02}", "triggered", add.s(1, 2))
    app.jobs.pause(dimensions={"model": "m70"})
    app.crons.start("z hourly", "@hourly", add.s(1, 2), dimensions={"os": "none"})
    for _ in range(2):
        world.advance(3600), drain(propagate=False)
    app.crons.start("z skips", "@hourly", add.s(1, 2))
    app.crons.pause("z hourly"), app.jobs.pause(task=add), app.crons.trigger("z skips")
    world.advance(3600), drain(propagate=False)
    for name in ("late", "broken"):
        app.cursors.set(name, datetime.now(UTC) - timedelta(days=3))
    world.sql("UPDATE taskqueues.cursors SET error = 'OSError: full' WHERE name = 'broken'")
    app.matcher.assert_bot({"id": "box1", "os": "Linux"})
    app.matcher.assert_bot({"id": "rig", "os": "Linux"})
    world.sql("""UPDATE taskqueues.bots
        SET pairs = '{#gpu:2}' || pairs, devices = '{"gpu": ["0", "1"]}' WHERE id = 'rig'""")
    app.matcher.quarantine("rig", device="gpu=1")
    app.matcher.assert_task({"os": "Linux", "arch": "arm"})  # JSONB reorders these keys
    app.matcher.assert_bot({"id": "pi", "os": "Linux", "arch": "arm"})
    base = start(cluster)

    until(lambda: fetch(f"{base}/queues").status == 200)
    assert "idle 1 pi" in words(f"{base}/queues?q=arm")
    assert "Queues: 75" in words(f"{base}/queues?q=model")
    assert "51 to 75 of 75" in words(f"{base}/queues?q=model&page=9")
    assert "Queues: 1 " in words(f"{base}/queues?q=M70+held")
    assert "did you mean 'model=m07'?" in words(f"{base}/queues?q=modle%3Dm07")

    for query, count in (
        ("has=gpu>=1", 1),
        ("has=gpu=2", 1),
        ("has=gpu>2", 0),
        ("has=gpu=0", 1),
        ("name=BOX", 1),
    ):
        assert f"Bots: {count} " in words(f"{base}/bots?{query}")
    assert [bot["id"] for bot in cli("bots", "list", "--dimension=gpu>=1.5", "--json")] == ["rig"]
    assert "Bots: 0 " in words(f"{base}/bots?state=dead")
    assert "did you mean 'box1'?" in words(f"{base}/bots?name=bxo1")
    assert "gpu=0 free Reason Quarantine gpu=1 quarantined" in words(f"{base}/bots/rig")

    for number in (1, 2):
        shown = words(f"{base}/schedules?page={number}")
        assert "The runs of z hourly expire" in shown
        assert "Cron jobs: 77" in shown
        assert re.search("broken failing .* OSError: full late behind", shown)
    assert "Cron jobs: 1 " in words(f"{base}/schedules?q=paused")
    skips = words(f"{base}/schedules/z%20skips")
    assert "A run has yet to end. New slots are skipped" in skips
    assert "skipped the last run had not ended" in skips
    assert "did you mean 'z skips'?" in words(f"{base}/schedules/skips")
