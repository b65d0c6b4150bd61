"""How ids, envelopes and arrays are written for PostgreSQL, and that they read back whole."""

import time
import uuid

import pytest
from celery import signals
from hypothesis import given, settings
from hypothesis import strategies as st

from taskqueues.db.prepared import array_literal
from taskqueues.model.ids import new_id
from taskqueues.model.messages.envelope import message_of
from taskqueues.model.records import Payload
from tests.project import echo

TEXT = st.text(st.sampled_from("\"\\{},' \n%:aé😀")) | st.sampled_from(["NULL", "null"])


def headers_of(world, result):
    [row] = world.sql("SELECT * FROM all_jobs WHERE id = :id", id=result.id)
    return message_of(row)[0]


@settings(max_examples=150)
@given(values=st.lists(st.none() | TEXT))
def test_an_array_arrives_unchanged(world, values):
    assert world.value("SELECT CAST(:array AS text[])", array=array_literal(values)) == values


def test_ids_are_version_7_uuids_in_order_of_time():
    before = time.time_ns() // 10**6
    ids = [new_id() for _ in range(1000)]
    parsed = list(map(uuid.UUID, ids))
    assert list(map(str, parsed)) == ids
    assert len(set(ids)) == 1000
    assert {(each.version, each.variant) for each in parsed} == {(7, uuid.RFC_4122)}
    assert before <= parsed[0].int >> 80 <= parsed[-1].int >> 80 <= time.time_ns() // 10**6


def test_what_a_stored_envelope_implies_never_changes():
    stored = '{"headers":{"retries":2,"x":"y"},"properties":{"reply_to":"r"}}'
    assert message_of(Payload("id", "task", stored, '[[1,"a"],{"k":null},{}]')) == (
        {
            **{"lang": "py", "task": "task", "id": "id", "root_id": "id", "retries": 2, "x": "y"},
            **{"timelimit": [None, None], "replaced_task_nesting": 0, "stamps": {}},
            **{"argsrepr": "(1, 'a')", "kwargsrepr": "{'k': None}"},
        },
        {"correlation_id": "id", "reply_to": "r"},
    )


def test_calls_that_differ_only_in_their_arguments_share_an_envelope(world):
    world.enqueue_all([echo.s(1), echo.s("two", k=3)])
    assert world.value("SELECT count(DISTINCT envelope) FROM all_jobs") == 1


def test_a_callers_own_headers_are_kept_whatever_they_hold(world):
    own = {"none": None, "zero": 0, "empty": "", "root_id": "another"}
    assert own.items() <= headers_of(world, world.enqueue(echo.s(), headers=own)).items()


@pytest.mark.parametrize("how", ["option", "signal", "size"])
def test_masked_arguments_stay_masked(app, world, monkeypatch, how):
    def mask(headers, **_):
        del headers["argsrepr"]

    if how == "signal":
        signals.before_task_publish.connect(mask)
    if how == "size":
        monkeypatch.setattr(app.amqp, "argsrepr_maxsize", 2)
    try:
        result = world.enqueue(echo.s("s3cret"), argsrepr="***" if how == "option" else None)
    finally:
        signals.before_task_publish.disconnect(mask)
    assert "s3cret" not in str(headers_of(world, result))
