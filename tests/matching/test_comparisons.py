"""Comparisons, `extra_dimensions`, and bots that are reserved."""

import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from taskqueues import Slice, TaskQueuesError
from taskqueues.local.demo import stage
from taskqueues.matching.identity import Bot, Needs
from taskqueues.matching.satisfies import satisfies, split
from taskqueues.model.dimensions import normalise_bot, normalise_task
from taskqueues.testing import assert_enqueued, drain
from tests.project import echo, render, where
from tests.support import throughout

NUMBERS = st.sampled_from(["0", "0.0", "9", "12", "12.0", "12.04", "12.4", "12.10", "24", "9" * 30])
VALUES = NUMBERS | st.sampled_from(["x", "12.", "1e3", "-1", "٣", "a:1"])
KEYS = st.sampled_from(["a", "a.b", "a/b", "a-"])
TESTS = st.fixed_dictionaries(
    {}, optional={**dict.fromkeys((">=", ">", "<=", "<"), NUMBERS), "!=": VALUES}
).filter(bool)


@pytest.mark.parametrize(
    ("has", "needs", "matches"),
    [
        (100, {">=": 24}, True),
        ("12.10", {">": "12.4", "<": 13}, True),
        ("13.0", {"<": 13}, False),
        ("12.0", {"<=": 12}, True),
        (["11", "14"], {">=": 12, "<": 13}, False),
        ("24GB", {">=": 1}, False),
        (None, {"<": 9}, False),
        (None, {"!=": "a"}, True),
        (["a", "b"], {"!=": "a"}, False),
        (30, ">=24", False),
        (">=24", ">=24", True),
    ],
)
def test_what_matches(app, has, needs, matches):
    app.matcher.assert_task({"k": needs})
    assert bool(app.matcher.assert_bot({"id": "b", "k": has})) == matches
    assert app.matcher.has_capacity({"k": needs}) == matches


@settings(max_examples=600)
@given(
    has=st.dictionaries(KEYS, st.lists(VALUES, max_size=3)),
    needs=st.dictionaries(KEYS, TESTS | VALUES, max_size=2),
    totals=st.dictionaries(KEYS, st.sampled_from([50, 500, 1000, 1050]), max_size=2),
    wants=st.dictionaries(KEYS, st.sampled_from([500, 1000]), max_size=1),
    only_for=st.lists(KEYS, max_size=1),
)
def test_sql_and_python_agree(world, has, needs, totals, wants, only_for):
    bot = Bot.of({"id": "b", **has}, totals, only_for)
    [flat] = Needs.of(needs).refined(None, wants).flats
    pairs, tests = split(flat)
    statement = "SELECT taskqueues.satisfies(:has, :pairs, :tests)"
    answer = world.value(statement, has=bot.pairs, pairs=pairs, tests=tests)
    assert answer == satisfies(bot.pairs, flat)
    if not only_for:
        enough = all(totals.get(name, 0) >= amount for name, amount in wants.items())
        plainly = stage.satisfies(normalise_bot({"id": "b", **has}), normalise_task(needs))
        assert answer == (enough and plainly)


@pytest.mark.parametrize(
    ("needs", "complaint"),
    [
        ({"vram": {"=>": 24}}, "compare with >="),
        ({"vram": {}}, "compare with"),
        ({"vram": {">=": "24GB"}}, "give a number"),
        ({"cuda": {">=": 12.4}}, "quote it"),
        ({"pool": {"!=": "a"}}, "names one pool"),
        ({"#gpu": 1}, "is not valid"),
    ],
)
def test_a_bad_comparison_is_refused(app, world, needs, complaint):
    with pytest.raises(TaskQueuesError, match=complaint):
        world.enqueue(echo.s(), dimensions=needs)


def test_extra_dimensions_add_to_the_tasks_own_and_to_slices(app, world):
    world.enqueue(echo.s() | render.si("x"), extra_dimensions={"region": "eu"})
    assert len(drain({"region": "eu"})) == 1
    assert_enqueued(render, dimensions={"gpu": "nvidia", "region": "eu"})
    world.enqueue(render.s("y"), extra_dimensions={"id": "w1"})
    assert_enqueued(render, dimensions={"gpu": "nvidia", "id": "w1"})
    pieces = [Slice({"vram": {">=": 80}}, 9), Slice({"vram": {">=": 24}}, 9)]
    sliced = world.enqueue(echo.s(), slices=pieces, extra_dimensions={"region": "eu"})
    assert [job.id for job in drain({"vram": 40, "region": "eu"})] == [sliced.id]
    with pytest.raises(TaskQueuesError, match="both queue= and extra_dimensions="):
        world.enqueue(echo.s(), queue="q", extra_dimensions={"region": "eu"})


def test_explanations(app, cli):
    def explained(*flags):
        return cli("explain", *flags, code=3)

    app.matcher.assert_bot({"id": "b", "vram": 16})
    assert "needs vram >= 24; the largest is 16" in explained("--dimension", "vram>=24")
    assert "--dimension vram=24.1" in explained("--dimension", "vram > 24")
    assert """{"vram": {">=": "24"}}""" in explained("--dimension", "vram=>=24")
    assert [bot["id"] for bot in cli("bots", "list", "--dimension", "vram<17", "--json")] == ["b"]
    cli("pause", "--dimension", "vram>=24")
    job_id = cli("submit", echo.name, "--dimension", "vram>=24").strip()
    assert "paused: dimension vram>=24" in explained(job_id)


def test_a_reserved_worker_takes_only_what_names_its_speciality(app, world, cluster, cli):
    plain = world.enqueue(where.s(), dimensions={"os": "linux"})
    cluster.relay(), cluster.system_worker()
    flags = shlex.split("--only-for gpu --device gpu=0")
    cluster.bot("box", "os=linux", "gpu=nvidia", options=flags)
    for options in ({"dimensions": {"gpu": "nvidia"}}, {"resources": {"gpu": 1}}):
        assert world.enqueue(where.s(), **options).get(60) == "box"
    throughout(1, lambda: world.job(plain).state == "pending")
    assert "takes only jobs that name gpu" in cli("explain", plain.id, code=3)
    [listed] = cli("bots", "list", "--dimension", "os=linux", "--json")
    assert (listed["only_for"], listed["resources"]) == (["gpu"], {"gpu": 1})
