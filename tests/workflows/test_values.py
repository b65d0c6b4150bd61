"""Values keep their annotated types, and errors their class, message and attributes."""

import json
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import Enum
from functools import partial
from typing import TypedDict

import httpx
import psycopg2
import pytest
from celery import chord, group, shared_task
from celery.exceptions import Reject
from pydantic import BaseModel, Field, SecretStr, field_validator

from taskqueues import TaskQueuesError
from taskqueues.model.messages import typed
from taskqueues.model.messages.exceptions import describe, rebuild
from tests.workflows.bodies import (
    EVENTS,
    function,
    go_on,
    note,
    same,
    start,
)


class Colour(Enum):
    RED = "red"


@dataclass
class Machine:
    name: str
    colour: Colour
    ports: tuple[int, ...] = ()


class Order(BaseModel):
    number: int = Field(alias="orderNumber")
    at: datetime | None = None

    @field_validator("number")
    @classmethod
    def positive(cls, value):
        if value < 0:
            raise ValueError("too small")
        return value


class Loose(TypedDict):
    name: str


class Login(BaseModel):
    password: SecretStr


@shared_task(pydantic=True)
def orders(number: int) -> Order:
    return Order(orderNumber=number)


def returning(annotation, value):
    def step():
        return note("ran", value)

    step.__annotations__["return"] = annotation
    return step


TYPED = [
    (dict[int, str], {1: "a"}),
    (timedelta, timedelta(minutes=1.5)),
    (Machine, Machine("m", Colour.RED, (1, 2))),
    ("list[Machine] | None", [Machine("m", Colour.RED)]),
    (Order, Order(orderNumber=1)),
    (Order, Order(orderNumber=1, at=datetime(2030, 1, 1, tzinfo=UTC))),
    (tuple[int, set[str]], (1, {"a"})),
    (Loose, {"name": "a", "more": 1}),
    ("NotImported", [1]),
]


def test_a_step_returns_its_annotated_type_in_every_attempt(app):
    got = []

    def body(job):
        steps = [partial(returning(*each)) for each in TYPED]
        got.append([job.step(str(n), step) for n, step in enumerate(steps)])
        job.sleep("z", 10)

    start(body)
    go_on(app, 10)
    assert got == [[value for _, value in TYPED]] * 2
    assert len(EVENTS) == len(TYPED)


@pytest.mark.parametrize(
    ("annotation", "value", "complaint"),
    [
        (Login, Login(password="s3cret"), "would come back as"),
        (Machine, "text", "does not fit its function's return annotation"),
        (dict, {1: "a"}, "would come back as {'1': 'a'}"),
    ],
)
def test_a_value_that_would_change_is_refused(app, annotation, value, complaint):
    with pytest.raises(TaskQueuesError, match=complaint):
        start(lambda job: job.step("s", returning(annotation, value))).get(5)


def test_without_pydantic_plain_values_still_work(app, monkeypatch, request):
    app.finalize()
    monkeypatch.setitem(sys.modules, "pydantic", None)
    typed._adapter_for.cache_clear()
    request.addfinalizer(typed._adapter_for.cache_clear)
    assert start(lambda job: job.step("s", returning(tuple[int], (1,)))).get(5) == [1]
    with pytest.raises(TaskQueuesError, match="install pydantic"):
        start(lambda job: job.step("s", returning(*TYPED[2]))).get(5)


def test_a_call_returns_its_tasks_annotated_type(app):
    def body(job):
        sent = [orders.s(1), same.s(2) | orders.s(), group(orders.s(3), same.s(4))]
        return repr([job.step("s", orders, 1), *(job.call(str(n), x) for n, x in enumerate(sent))])

    one, two, three = (Order(orderNumber=n) for n in (1, 2, 3))
    assert start(body).get(5) == repr([one, one, two, [three, 4]])


@shared_task
def large(size):
    return "x" * size


def test_a_result_that_can_be_stored_can_be_passed_on(app):
    def body(job):
        pieces = job.call("group", group([large.s(2**19)] * 5))
        whole = job.step("join", "".join, pieces)
        return len(job.call("chord", chord([same.s(1)], same.si(whole)) | same.s()))

    chained = (large.s(2**21) | same.s() | group(same.s(), same.s())).delay()
    assert start(body).get(5) == 5 * 2**19
    assert list(map(len, chained.get(5))) == [2**21] * 2


class Declined(Exception):
    def __init__(self, order, code):
        super().__init__(f"order {order} was declined")
        self.order, self.code = order, code


class Formats(Exception):
    __slots__ = ("hint",)

    def __init__(self, name):
        super().__init__(f"no such thing: {name}")
        self.hint = None


def local_error():
    class Local(LookupError):
        def __str__(self):
            return f"{self.source.__name__} failed"

    error = Local()
    error.source = int
    return error


def raised_by(call, *args, **kwargs):
    with pytest.raises(Exception) as caught:  # noqa: PT011 - any will do
        call(*args, **kwargs)
    return caught.value


REQUEST = httpx.Request("GET", "http://localhost/")
LATER = {"Retry-After": "7"}
ERRORS = {
    "two arguments": (lambda: Declined(7, 51), lambda e: (e.order, e.code)),
    "own message": (lambda: Formats("a"), lambda e: e.hint),
    "json": (lambda: raised_by(json.loads, "[1,"), lambda e: (e.pos, e.msg, e.lineno)),
    "httpx": (
        lambda: raised_by(
            httpx.Response(429, headers=LATER, json={"a": 1}, request=REQUEST).raise_for_status
        ),
        lambda e: (e.response.status_code, e.response.headers["retry-after"], e.response.json()),
    ),
    "pydantic": (
        lambda: raised_by(Order, orderNumber=-1, at="never"),
        lambda e: [(x["type"], x["loc"], x["msg"], x["input"]) for x in e.errors()],
    ),
    "os": (lambda: raised_by(open, "/no/such"), lambda e: (e.errno, e.filename)),
    "unicode": (lambda: raised_by(b"\xff".decode), lambda e: (e.start, e.reason)),
    "process": (lambda: subprocess.CalledProcessError(2, ["x"], b"out"), lambda e: e.output),
    "group": (
        lambda: ExceptionGroup("two", [Declined(1, 2), KeyError("k")]),
        lambda e: [(type(x), str(x)) for x in e.exceptions],
    ),
    "local": (local_error, lambda e: isinstance(e, LookupError)),
}


@shared_task
def raises_error(name):
    raise ERRORS[name][0]()


@pytest.mark.parametrize("name", ERRORS)
def test_an_error_keeps_its_class_message_and_attributes(app, name):
    def facts(error):
        return type(error).__qualname__, type(error).__module__, str(error), attributes(error)

    def body(job):
        caught.append(raised_by(job.step, "step", raises_error, name))
        caught.append(raised_by(job.call, "call", function(inner)))

    def inner(job):
        job.call("call", raises_error.s(name))

    (make, attributes), caught = ERRORS[name], []
    direct = raises_error.delay(name)
    start(body).get(5)
    assert make().__class__.__name__ in app.jobs.get(direct.id).error
    caught.append(direct.get(5, propagate=False))
    assert list(map(facts, caught)) == [facts(make())] * 4
    assert name == "local" or all(isinstance(each, type(make())) for each in caught)


def test_a_drivers_error_keeps_its_code(database_url):
    with psycopg2.connect(database_url) as connection:
        error = raised_by(connection.cursor().execute, "SELECT 1 / 0")
    connection.close()
    again = rebuild(describe(error))
    assert isinstance(again, psycopg2.errors.DivisionByZero)
    assert (again.pgcode, str(again)) == (error.pgcode, str(error))


def test_an_unknown_class_keeps_its_name_and_bases():
    again = rebuild(describe(Declined(1, 2)) | {"exc_module": "not.loaded"})
    assert (type(again).__name__, again.code) == ("Declined", 2)
    assert isinstance(rebuild(describe(local_error()) | {"exc_type": "Gone"}), LookupError)


@pytest.mark.parametrize("error", [SystemExit(1), Reject("no")])
def test_an_error_never_comes_back_as_one_that_would_end_the_caller(error):
    again = rebuild(describe(error))
    assert isinstance(again, Exception)
    assert not isinstance(again, type(error))


class Completion(BaseModel, defer_build=True):
    text: str


def test_a_model_that_defers_its_build_can_be_a_value(app):
    def complete() -> Completion:
        return Completion(text="hi")

    assert start(lambda job: job.step("ask", complete).text).get(5) == "hi"


@pytest.mark.guarantee("same-branch")
@pytest.mark.parametrize(
    "change", [lambda x: x["said"].append("hi"), lambda x: x.update(turns=2), lambda x: x.clear()]
)
def test_a_step_that_changes_its_argument_is_refused(app, change):
    def body(job):
        state = {"said": [], "turns": 1, "score": float("nan")}
        job.step("only reads", len, state)
        job.step("reply", change, state)

    with pytest.raises(TaskQueuesError, match="'reply' has changed a list or a dict"):
        start(body).get(5)


def test_a_step_may_change_what_nothing_else_can_see(app):
    def insert(row):
        row["id"] = 1

    def body(job):
        row, counts, said = {"to": "a"}, defaultdict(int), []
        job.step("literal", insert, {"to": "a"})
        job.step("copy", insert, row=dict(row))
        job.step("reads", lambda counts: counts["x"], counts)
        job.step("reply", lambda request: request["said"].append("hi"), {"said": said})

    with pytest.raises(TaskQueuesError, match="'reply' has changed a list or a dict"):
        start(body).get(5)
