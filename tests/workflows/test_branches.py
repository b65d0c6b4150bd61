"""Functions whose parts run at the same time, in asyncio tasks or in threads."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from taskqueues import TaskQueuesError
from tests.workflows.bodies import (
    EVENTS,
    MENDED,
    fails_until_mended,
    go_on,
    note,
    same,
    start,
    write,
)


async def slow(label, seconds=0.05, then=None):
    note(label)
    await asyncio.sleep(seconds)
    write(label)
    await asyncio.sleep(seconds)
    if then:
        raise then
    return label


async def three_calls(job):
    return [job.call(name, same.s(name)) for name in "abc"]


async def in_task_group(*coroutines):
    async with asyncio.TaskGroup() as tasks:
        started = [tasks.create_task(each) for each in coroutines]
    return [task.result() for task in started]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("together", [asyncio.gather, in_task_group])
def test_a_running_step_is_saved_before_the_job_is_suspended(app, world, together, order):
    async def body(job):
        try:
            return await together(*[job.step("pay", slow, "pay"), three_calls(job)][::order])
        finally:
            note(dict(world.effects()))

    assert start(body).get(5)[::order] == ["pay", ["a", "b", "c"]]
    assert ["pay", *[{"pay": 1}] * 4] == EVENTS


def test_the_function_itself_can_wait_beside_a_step(app):
    async def body(job):
        paying = asyncio.create_task(job.step("pay", slow, "pay"))
        return job.call("c", same.s(1)), await paying

    assert (start(body).get(5), EVENTS) == ([1, "pay"], ["pay"])


def test_branches_wait_at_the_same_time(app, cli):
    async def waits(job, name):
        await asyncio.sleep(0.05 if name == "b" else 0)
        return job.step(f"got {name}", note, name, job.wait_for(name))

    async def body(job):
        return await asyncio.gather(waits(job, "a"), waits(job, "b"))

    result = start(body)
    assert "event 'b', with no timeout. It also waits for the event 'a'" in cli(
        "explain", result.id
    )
    app.jobs.emit("b", 2, to=result.id)
    go_on(app)
    assert EVENTS == ["b"]
    app.jobs.emit("a", 1, to=result.id)
    go_on(app)
    assert result.get(5) == [1, 2]


def test_a_wait_that_nothing_awaits_does_not_suspend_the_job(app):
    async def watch(job):
        job.wait_for("abort")

    async def body(job):
        watching = asyncio.create_task(watch(job))
        await asyncio.sleep(0.1)
        return watching.done()

    assert start(body).get(5) is False


def test_steps_take_turns_at_the_session(app, world):
    async def body(job):
        write("outside")
        steps = [
            job.step(str(n), slow, str(n), 0.01 * (n % 3), KeyError() if n % 2 else None)
            for n in range(8)
        ]
        await asyncio.gather(*steps, return_exceptions=True)
        job.sleep("z", 10)

    result = start(body)
    go_on(app, 10)
    assert result.successful()
    assert (world.effects(), len(EVENTS)) == (dict.fromkeys(["outside", *"0246"], 1), 8)


def test_steps_in_threads_take_turns_and_are_saved_before_a_wait(app, world):
    def body(job):
        def work(label):
            job.session.connection().exec_driver_sql(f"INSERT INTO effects VALUES ('{label}')")
            time.sleep(0.02)
            note(label)
            if label == "b":
                raise KeyError

        with ThreadPoolExecutor(3) as threads:
            steps = [threads.submit(job.step, label, work, label) for label in "abc"]
            time.sleep(0.01)
            job.sleep("z", 10)
        return [bool(step.exception()) for step in steps]

    result = start(body)
    go_on(app, 10)
    assert result.get(5) == [False, True, False]
    assert (world.effects(), sorted(EVENTS)) == ({"a": 1, "c": 1}, ["a", "b", "c"])


def test_a_siblings_write_outside_a_step_is_refused(app):
    async def writes():
        write("outside")
        await asyncio.sleep(0.05)

    async def body(job):
        await asyncio.gather(writes(), job.step("s", slow, "s"))

    with pytest.raises(TaskQueuesError, match="put the write in a step"):
        start(body).get(5)


def test_a_retry_redoes_only_the_branch_that_failed(app):
    async def mends():
        await asyncio.sleep(0.05)
        return fails_until_mended("x")

    async def busy(job):
        return [await job.step(name, asyncio.sleep, 0.01, name) for name in "ab"]

    async def body(job):
        return await in_task_group(job.step("x", mends), busy(job))

    result = start(body)
    MENDED.add("x")
    app.jobs.retry(result.id)
    go_on(app)
    assert result.get(5) == ["x", ["a", "b"]]


def test_an_error_that_gather_has_returned_stands_once_a_part_follows(app):
    async def book():
        return fails_until_mended("book")

    async def body(job):
        [error] = await asyncio.gather(job.step("book", book), return_exceptions=True)
        job.step("refund", note, "refund")
        raise error

    result = start(body)
    app.jobs.retry(result.id)
    go_on(app)
    assert (result.failed(), EVENTS) == (True, ["book", "refund"])


def test_a_step_that_timed_out_does_not_run_again(app, world):
    async def body(job):
        write("before")
        with suppress(TimeoutError):
            async with asyncio.timeout(0.05):
                return await job.step("book", slow, "book", 5 if job.attempt == 1 else 0)
        return job.call("refund", same.s("refunded"))

    assert (start(body).get(5), EVENTS, world.effects()) == ("refunded", ["book"], {"before": 1})


def test_a_race_of_steps_keeps_its_winner(app):
    async def body(job):
        steps = [job.step(str(x), asyncio.sleep, x, x) for x in (0.2, 0.01, 0.1)]
        tasks = list(map(asyncio.create_task, steps))
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        note([task.result() for task in done])
        job.call("c", same.s(1))

    assert start(body).successful()
    assert EVENTS == [[0.01], [0.01]]


@pytest.mark.parametrize("how", ["wait", "as_completed"])
def test_a_race_of_waits_is_refused(app, how):
    async def event(job, name):
        return job.wait_for(name)

    async def body(job):
        tasks = [asyncio.create_task(event(job, name)) for name in ("approve", "reject")]
        if how == "wait":
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        else:
            await next(iter(asyncio.as_completed(tasks)))
        note("went on")

    with pytest.raises(TaskQueuesError, match=r"use job\.first"):
        start(body).get(5)
    assert not EVENTS


@pytest.mark.parametrize("how", ["timeout", "wait_for"])
def test_a_wait_that_only_asyncio_bounds_is_refused(app, how):
    async def waits(job):
        job.call("bounded", same.s(1), timeout=60)
        return job.wait_for("approve")

    async def body(job):
        if how == "wait_for":
            return await asyncio.wait_for(waits(job), 60)
        async with asyncio.timeout(60):
            return await waits(job)

    with pytest.raises(TaskQueuesError, match=r"'approve' waits under asyncio\.timeout"):
        start(body).get(5)


@pytest.mark.parametrize("kind", ["step", "call", "wait_for", "wrapped", "returned"])
def test_a_retry_runs_all_the_failed_steps_of_a_gather_under_a_semaphore(app, kind):
    async def work(name):
        await asyncio.sleep(0.01)
        return fails_until_mended(name)

    async def body(job):
        room = asyncio.Semaphore(2)

        async def one(name):
            async with room:
                if kind == "call":
                    return job.call(name, fails_until_mended.s(name))
                step = job.step(name, work, name)
                try:
                    return await (asyncio.wait_for(step, 30) if kind == "wait_for" else step)
                except KeyError as error:
                    if kind == "wrapped":
                        raise RuntimeError(name) from error
                    if kind == "returned":
                        return error
                    raise

        found = await asyncio.gather(*map(one, "abcde"), return_exceptions=True)
        if any(isinstance(each, Exception) for each in found):
            raise RuntimeError("some have failed")
        return found

    result = start(body)
    MENDED.update("abcde")
    app.jobs.retry(result.id)
    go_on(app)
    assert app.AsyncResult(result.id).get(5) == list("abcde")


@pytest.mark.parametrize("how", ["timeout", "wait_for"])
def test_a_timeout_that_has_cancelled_a_step_is_not_waited_for_again(app, world, how):
    async def body(job):
        began = asyncio.get_running_loop().time()
        with suppress(TimeoutError):
            step = job.step("slow", asyncio.sleep, 3600)
            seconds = 0.05 if job.attempt == 1 else 8
            if how == "wait_for":
                await asyncio.wait_for(step, seconds)
            else:
                async with asyncio.timeout(seconds):
                    await step
        job.wait_for("go")
        return asyncio.get_running_loop().time() - began < 8

    result = start(body)
    world.sql("UPDATE taskqueues.saved SET started_at = ended_at - interval '8s' WHERE number = 1")
    app.jobs.emit("go", to=result.id)
    go_on(app)
    assert result.get(5) is True


def test_a_wait_beside_a_step_on_the_tasks_own_loop_is_refused(app):
    async def both(job):
        await asyncio.gather(job.step("pay", slow, "pay"), three_calls(job))

    with pytest.raises(TaskQueuesError, match="make the task itself `async def`"):
        start(lambda job: asyncio.run(both(job))).get(5)


@pytest.mark.parametrize("loop", ["ours", "the task's"])
def test_gather_raises_the_same_error_in_every_attempt(app, loop):
    async def body(job):
        late, early = ("late", 0.1, KeyError()), ("early", 0.01, ValueError())
        try:
            await asyncio.gather(*(job.step(x[0], fails_after, *x[1:]) for x in (late, early)))
        except (KeyError, ValueError) as error:
            job.step(f"handle {error!r}", note, repr(error))
        await asyncio.sleep(0.2)
        job.call("c", same.s(1))

    assert start(body if loop == "ours" else lambda job: asyncio.run(body(job))).successful()
    assert EVENTS == ["ValueError()"]


async def fails_after(seconds, error):
    await asyncio.sleep(seconds)
    raise error


def test_branches_get_their_steps_and_events_in_the_order_in_which_they_first_did(app):
    async def body(job):
        async def steps(*delays):
            for delay in delays:
                got.append(await job.step(str(delay), asyncio.sleep, delay, delay))
                await asyncio.sleep(0.02)

        async def event(name):
            got.append(job.wait_for(name))

        got = []
        await asyncio.gather(event("a"), event("b"), steps(0.3), steps(0.01, 0.02, 0.03))
        return job.call("c", same.s(got)), got

    result = start(body)
    for name in "ba":
        app.jobs.emit(name, name, to=result.id)
        go_on(app)
    assert result.get(5) == [[0.01, 0.02, 0.03, 0.3, "b", "a"]] * 2


def test_a_step_that_fails_does_not_make_its_sibling_run_again(app, world):
    async def two_steps(job):
        await job.step("mail", slow, "mail")
        await job.step("next", slow, "next")

    async def body(job):
        await asyncio.gather(two_steps(job), job.step("x", fails_after, 0.01, KeyError()))

    assert start(body).failed()
    assert (EVENTS, world.effects()) == (["mail"], {"mail": 1})


def test_a_step_that_is_never_awaited_fails_the_job(app):
    async def body(job):
        job.step("pay", slow, "pay")

    with pytest.raises(TaskQueuesError, match="'pay' is async, but was never awaited"):
        start(body).get(5)


@pytest.mark.guarantee("same-branch")
def test_an_error_stands_once_another_member_of_its_gather_has_acted_on_it(app):
    async def book():
        await asyncio.sleep(0.01)
        return fails_until_mended("book")

    async def body(job):
        booking = asyncio.create_task(job.step("book", book))

        async def settle():
            await asyncio.wait([booking])
            if booking.exception():
                job.step("refund", note, "refund")

        await asyncio.gather(booking, settle(), return_exceptions=True)
        if job.attempt == 1:
            raise OSError
        return "refunded" if booking.exception() else "booked"

    result = start(body)
    MENDED.add("book")
    app.jobs.retry(result.id)
    go_on(app)
    assert (app.AsyncResult(result.id).get(5), EVENTS) == ("refunded", ["book", "refund"])


@pytest.mark.guarantee("same-branch")
def test_a_repeated_timeout_does_not_cut_off_the_steps_that_had_beaten_it(app):
    async def body(job):
        got = []

        async def pages():
            for page in range(3):
                got.append(job.step(f"page {page}", int, page))
                await asyncio.sleep(0.05)

        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                await asyncio.gather(pages(), job.step("slow", asyncio.sleep, 3600))
        note(got)
        job.wait_for("go")

    result = start(body)
    app.jobs.emit("go", to=result.id)
    go_on(app)
    assert len(EVENTS) == 2
    assert EVENTS[0] == EVENTS[1] != []


def test_a_branch_may_wait_beside_a_timeout_that_cannot_cancel_it(app):
    async def tests(job):
        return job.call("tests", same.s(1))

    async def body(job):
        beside = asyncio.create_task(tests(job))
        async with asyncio.timeout(60):
            await job.step("build", asyncio.sleep, 0.05)
        return await beside

    assert start(body).get(5) == 1


class Crawler:
    async def send(self):
        await asyncio.sleep(0.01)
        return same.delay(1).id

    async def run(self, wait):
        self.task = asyncio.create_task(self.send())
        await wait(self.task)
        return self.task.result()


CRAWLER = Crawler()


@pytest.mark.parametrize("wait", [lambda x: x, asyncio.gather, lambda x: asyncio.wait_for(x, 5)])
def test_a_shared_objects_task_has_the_tags_of_the_job_that_awaits_it(app, wait):
    async def body(job):
        return await CRAWLER.run(wait)

    assert app.jobs.get(start(body, tags={"tenant": "a"}).get(5)).tags == {"tenant": "a"}
