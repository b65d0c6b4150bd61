"""Where operators see probations and quarantined units, and how they end them."""

import re

from playwright.sync_api import expect

from tests.ops.conftest import put_on_probation, start
from tests.support import until

CAUSE = "OSError: <img src=x onerror=document.body.remove()> \x1b[2J"


def test_the_commands_say_who_is_on_probation_and_why(app, world, cli):
    put_on_probation(world, "mac", CAUSE)
    explain = "explain", "--dimension", "pool=lab"
    for said in (
        cli("status", code=3),
        cli(*explain),
        cli("bots", "list"),
        cli("bots", "show", "mac"),
    ):
        assert "The bot 'mac' is on probation: 5 jobs in a row failed" in said
        assert "OSError: <img" in said
        assert "the job 'last-job'" in said
        assert "\x1b" not in said
    [listed] = cli("status", "--json", code=3)["out_of_service"]
    assert (listed["bot"], listed["state"], listed["reason"]) == ("mac", "probation", CAUSE)
    cli("bots", "release", "mac")
    assert "probation" not in cli(*explain)


def test_a_probation_is_not_listed_once_its_bot_is_quarantined_or_gone(app, world, cli):
    for bot in ("a", "b", "c"):
        put_on_probation(world, bot)
    cli("bots", "quarantine", "a")
    cli("bots", "remove", "b")
    assert [each["bot"] for each in cli("status", "--json", code=3)["out_of_service"]] == ["c"]


def test_bots_are_listed_and_filtered_by_probation_and_remote(app, world, cli):
    for bot in ("near", "far", "rig"):
        put_on_probation(world, bot)
    app.matcher.assert_bot({"id": "sound"})
    world.sql("UPDATE taskqueues.bots SET owner = 'token t' WHERE id IN ('far', 'sound')")
    world.sql("UPDATE taskqueues.streaks SET device = 'gpu', unit = '1' WHERE bot_id = 'rig'")
    for states, ids in {
        "probation": "far near rig",
        "remote": "far sound",
        "remote probation": "far",
        "live": "rig sound",
    }.items():
        found = cli("bots", "list", "--json", *(f"--state={each}" for each in states.split()))
        assert [bot["id"] for bot in found] == ids.split()
    shown = cli("bots", "list")
    for row in ("far +probation, remote", "near +probation ", "rig +live, probation of 1 unit"):
        assert re.search(row, shown)


def test_the_pages_show_them_and_release_them(app, world, cluster, page):
    put_on_probation(world, "mac", CAUSE)
    app.matcher.quarantine("lab", "cracked <b>screen</b>", device="phone=3A1B")
    base = start(cluster)
    rows = page.get_by_label("Out of service").locator("tbody tr")
    for path, count in (("/queues", 2), ("/bots/mac", 1), ("/bots", 2)):
        until(lambda path=path, count=count: page.goto(base + path) and rows.count() == count)
        expect(rows.first).to_contain_text("OSError: <img src=x")
    expect(rows.last).to_contain_text("cracked <b>screen</b>")
    for table in ("streaks", "quarantines"):
        assert world.count(table)
        with page.expect_navigation():
            rows.first.get_by_role("button", name="Release").click()
        assert not world.count(table)
