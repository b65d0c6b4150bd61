"""Code that a type checker must accept. It is also imported, to evaluate its annotations."""

from datetime import timedelta
from typing import Any, assert_type

from celery import chain, chord, group
from sqlalchemy.orm import Session

from taskqueues import (
    App,
    AsyncResult,
    Call,
    Limit,
    Signature,
    Task,
    current_job,
    enqueue,
    enqueue_async,
    enqueue_many,
    enqueue_many_async,
    get_async,
)

app = App("typed", set_as_current=False)


class Audited(Task):
    def audit(self) -> None:
        self.after_commit(lambda: print(self.name))


@app.task
def add(x: int, y: int = 0) -> int:
    return x + y


@app.task(dimensions={"os": "Mac"}, limits=[Limit("a", concurrency=1)], shared=False, owner="me")
def total(numbers: list[int]) -> float:
    return sum(numbers)


@app.task(bind=True, keep_log=True, greeting="Hello")
def greet(self: Task, name: str) -> str:
    assert_type(self.session, Session)
    assert_type(self.request.tags["tenant"], str)
    assert_type(self.request.devices["gpu"], list[str])
    self.after_commit(lambda: None)
    if self.request.retries < 1:
        raise self.retry(countdown=1, dimensions={"os": "Mac"})
    return f"{self.greeting} {name}"


@app.task
async def fetch(url: str) -> bytes:
    return url.encode()


@app.task(bind=True, base=Audited)
async def store(self: Audited, record: dict[str, Any]) -> dict[str, Any]:
    self.audit()
    return record


@app.task()
def anything(x: int) -> Any:
    return x


def later(x: int) -> AsyncResult[int]:
    return add.delay(x, y=2)


def partial() -> Signature[int]:
    return add.s(2).set(dimensions={"os": "Mac"}, for_my_router=True)


def calls(session: Session, task: Task[[int], Any] = anything) -> None:
    assert_type(add(1, 2), int)
    assert_type(add.delay(1).get(timeout=5), int)
    assert_type(add.apply((1, 2)).get(), int)
    assert_type(add.apply_async([1, 2], countdown=3, dimensions={"os": "Mac"}).get(), int)
    assert_type(total.delay([1]).get(), float)
    assert_type(greet.delay("you").get(), str)
    assert_type(fetch.delay("url").get(), bytes)
    assert_type(fetch.apply_async(["url"]).get(), bytes)
    store.delay({"a": 1}).get().keys()
    assert_type(partial().delay(1).get(), int)
    assert_type(enqueue(session, add.s(1), key="k", expires=timedelta(hours=1)).get(), int)
    assert_type(enqueue(session, fetch.si("url")).get(), bytes)
    assert_type(enqueue_many(session, [add.s(1)], tags={"tenant": 7})[0].get(), int)
    task.delay(1).get().whatever()
    app.crons.start("nightly", "0 3 * * *", add.s(1), session=session)


def canvases(session: Session) -> None:
    assert_type(enqueue(session, add.s(1) | add.s(2) | greet.si("you")).get(), str)
    enqueue(session, chain(add.s(1), add.s(2)), dimensions={"os": "Mac"}).get()
    enqueue(session, group(add.s(n) for n in range(3))).join()
    enqueue(session, chord([add.s(1), add.s(2)], total.s())).get()
    enqueue(session, group(add.s(1), add.s(2)) | total.s()).get()
    enqueue(session, add.s(1) | group(add.s(1), add.s(2)) | total.s()).get()
    enqueue(session, add.s(1).on_error(greet.si("oops")), link=add.s(1))
    (add.s(1) | add.s(2)).apply_async(tags={"tenant": "acme"})


async def awaiting(session: object) -> None:
    assert_type(await fetch("url"), bytes)
    assert_type(await get_async(await enqueue_async(session, fetch.s("url"), key="k")), bytes)
    [result] = await enqueue_many_async(session, [add.s(1)], dimensions={"os": "Mac"})
    assert_type(await get_async(result, timeout=5), int)
    await get_async(await enqueue_async(session, group(add.s(1), add.s(2))))


@app.batch_task(size=8, wait=0.1)
def lengths(texts: list[str]) -> list[int]:
    return [len(text) for text in texts]


def use_a_batch_task() -> None:
    assert_type(lengths.delay("one").get(), int)


@app.task(deadline=timedelta(hours=1))
def races() -> int:
    job = current_job()
    one, two = job.start("one", add.s(1)), job.start("two", add.s(2), timeout=5)
    assert_type(one, Call[int])
    job.defer("greet", greet.si("you"), only_on_failure=True)
    if job.first("abort", [one, "abort"]) == "abort":
        two.cancel(terminate=True)
    add.apply_async([1], deadline=60)
    return job.first("race", [one, two]).result()
