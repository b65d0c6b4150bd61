"""A type checker must find an error on each line that is marked, and on no other."""

from right import add, anything, app, fetch, greet, store, total

from taskqueues import Task, enqueue, enqueue_async, enqueue_many, enqueue_many_async, get_async


async def calls(session: object, task: Task) -> None:
    add("1")  # wrong
    add.delay("1")  # wrong
    add.delay()  # wrong
    add.delay(1, z=2)  # wrong
    add.si("1")  # wrong
    total.delay(1)  # wrong
    greet.delay(1)  # wrong
    fetch.delay(1)  # wrong
    store.delay(1)  # wrong
    anything.delay("1")  # wrong
    add.delay(1).get().upper()  # wrong
    add.apply_async((1,), dimension={"os": "Mac"})  # wrong
    enqueue(session, add.s(1), dimension={"os": "Mac"})  # wrong
    enqueue(session, add.s(1), countdown="soon")  # wrong
    enqueue(session, add.s(1)).get().upper()  # wrong
    enqueue_many(session, [add.s(1)], key="k")  # wrong
    await enqueue_async(session, add.s(1), delay=5)  # wrong
    await enqueue_many_async(session, [add.s(1)], tag={})  # wrong
    (await get_async(add.delay(1))).upper()  # wrong
    task.after_commit("later")  # wrong
    app.task(batch_size="many")  # wrong
    app.task(keep_log="yes")  # wrong
