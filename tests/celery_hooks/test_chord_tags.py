"""A chord's body and errbacks have the tags of its canvas, whichever member finishes last."""

import pytest
from celery import chord, group, shared_task

from taskqueues import enqueue
from taskqueues.testing import drain
from tests.project import add, boom, tagged

ACME, OWN = {"tenant": "acme"}, {"tenant": "own"}


def members():
    return [tagged.s().set(tags={"tenant": name}, weight=9) for name in "ab"]


@shared_task(bind=True)
def sends_chord(self):
    return enqueue(self.session, chord(members(), tagged.s())).id


@pytest.mark.parametrize(
    ("canvas", "tags"),
    [
        (lambda: chord(members(), tagged.s()), None),
        (lambda: group(members()) | tagged.s() | tagged.s(), None),
        (lambda: chord([chord(members(), tagged.s().set(tags=OWN))], tagged.s()), None),
        (lambda: chord(members(), tagged.s()).set(tags=ACME), ACME),
        (lambda: chord(members(), tagged.s().set(tags=OWN)).set(tags=ACME), OWN),
        (lambda: tagged.s().set(tags=ACME) | group(members()) | tagged.s(), ACME),
    ],
)
def test_the_body_takes_no_tags_from_a_member(world, canvas, tags):
    body = world.enqueue(canvas())
    drain()
    assert body.get(5) == (tags or {})
    assert world.count("payloads", "id = :id AND weight IS NULL", id=body.id)


def test_a_chord_that_a_job_sends_has_that_jobs_tags_and_weight(app, world):
    sender = world.enqueue(sends_chord.s(), tags=ACME, weight=2)
    drain()
    assert app.jobs.get(sender.get(5)).tags == ACME
    assert world.count("payloads", "id = :id AND weight = 2", id=sender.get(5))


def failing():
    return group(boom.si("member").set(tags=OWN), add.si(1, 1))


def pair():
    return group(add.si(1, 1), add.si(2, 2))


@pytest.mark.parametrize("own", [None, {"kind": "alert"}])
@pytest.mark.parametrize(
    "canvas",
    [
        lambda: chord(failing(), add.si(3, 3)),
        lambda: chord(failing(), add.si(3, 3) | add.si(4, 4)),
        lambda: chord(failing(), chord(pair(), add.si(3, 3))),
        lambda: chord(failing(), chord(pair(), chord(pair(), pair()))),
        lambda: chord([chord(failing(), add.si(3, 3))], chord(pair(), add.si(4, 4))),
        lambda: failing() | pair() | add.si(3, 3),
        lambda: add.si(0, 0) | failing() | add.si(3, 3) | pair() | add.si(4, 4),
    ],
)
def test_a_failed_chord_sends_its_errback_once_with_its_tags(app, world, canvas, own):
    errback = tagged.si().set(tags=own) if own else tagged.si()
    world.enqueue(canvas().on_error(errback), tags=ACME)
    drain(propagate=False)
    assert [each.tags for each in app.jobs.list(task=tagged.name)] == [ACME | (own or {})]
