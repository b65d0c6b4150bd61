"""The code in `docs/workflows.md`, run as it is printed."""

from datetime import timedelta
from types import SimpleNamespace

import pytest

from taskqueues.testing import drain
from tests.support import ROOT
from tests.test_examples import blocks
from tests.workflows.bodies import EVENTS, MENDED, fails_until_mended, go_on, note


class SoldOut(Exception):
    def __init__(self, city):
        super().__init__(f"{city} is full")
        self.city = city


@pytest.fixture
def page(app):
    def task(function=None, **options):
        declare = app.task(shared=False, lazy=False, **options)
        return declare(function) if function else declare

    def book_hotel(trip):
        raise SoldOut(trip)

    async def ask_model(history, message):
        return note(message, f"{message} {len(history)}")

    def noting(name):
        def step(*_):
            return note(name, name)

        return step

    def run_tests(vm, suite):
        return fails_until_mended(suite)

    steps = "build_image deploy book_flight refund_flight boot_vm ask_for_review put_online"
    names = {name: noting(name) for name in steps.split()} | {
        "__name__": "page",
        "app": SimpleNamespace(task=task, jobs=app.jobs),
        "MODELS": ["pixel"],
        "SUITES": ["unit", "slow"],
        "SoldOut": SoldOut,
        "book_hotel": book_hotel,
        "ask_model": ask_model,
        "smoke_test": task(noting("smoke_test"), name="smoke_test"),
        "destroy_vm": task(noting("destroy_vm"), name="destroy_vm"),
        "run_tests": task(run_tests),
    }
    found = blocks(ROOT / "docs" / "workflows.md", "python")
    for block in (each for each in found if "@app.task" in each):
        exec(block, names)
    return SimpleNamespace(**names, send_and_approve=lambda: exec(found[1], names))


def test_each_release_needs_its_own_approval(app, page):
    page.send_and_approve()
    again = page.release.delay("1.4")
    drain({"model": "pixel"})
    go_on(app, timedelta(hours=2))
    assert (EVENTS.count("deploy"), again.ready()) == (1, False)


def test_the_saga(app, page):
    result = page.book_trip.delay("Oslo")
    go_on(app)
    assert (result.get(5), EVENTS) == ("no room in Oslo", ["book_flight", "refund_flight"])


@pytest.mark.parametrize("passes", [False, True])
def test_the_fan_out(app, page, passes):
    MENDED.update(page.SUITES if passes else ())
    result = page.check.delay("abc")
    go_on(app)
    assert result.successful() == passes
    assert ["boot_vm", *page.SUITES[: 2 if passes else 1], "destroy_vm"] == EVENTS


def test_the_approval(app, page):
    results = [page.publish.delay(draft) for draft in "abc"]
    for result, answer in zip(results, ("approve", "reject"), strict=False):
        go_on(app)
        app.jobs.emit(answer, "ada", to=result.id)
    go_on(app), go_on(app, timedelta(days=2))
    assert [x.get(5) for x in results] == ["approve by ada", "reject by ada", "nobody answered"]
    assert EVENTS == ["ask_for_review", "put_online", "ask_for_review", "ask_for_review"]


def test_the_conversation(app, page):
    result = page.chat.delay()
    for messages in (["a", "b"], ["c"], ["bye"]):
        for message in messages:
            app.jobs.emit("say", message, to=result.id)
        go_on(app)
    assert (result.get(5), EVENTS) == ([["a", "a 0"], ["b", "b 1"], ["c", "c 2"]], ["a", "b", "c"])
