"""Random functions give the same result and effects as a model that runs them straight through.

The real job is lost once at every point of its function, and is suspended at every wait.
"""

import asyncio
import random
from collections import Counter
from contextlib import suppress

import pytest
from celery import shared_task

from taskqueues import WaitTimeout, current_job
from taskqueues.model.attempts import Delivery, Ending, Outcome
from taskqueues.running.run import current_claim
from taskqueues.testing import Clock, drain
from tests.workflows.bodies import function, write

LEAVES = ("step", "flaky", "write", "call", "bad call", "sleep", "timeout", "say", "race", "defer")


class Declined(Exception):
    def __init__(self, name, code):
        super().__init__(f"{name} was declined with {code}")
        self.code = code


class Lost(BaseException):
    pass


@shared_task
def does(label, fails=False):
    if fails:
        raise Declined(label, len(label))
    write(label)
    return label


def program(rng, depth, is_async, in_branch=False):
    def block(branch=in_branch):
        return program(rng, depth - 1, is_async, branch)

    def statement():
        nested = ("try", "try", "loop", "again", *["gather"] * is_async) if depth else ()
        match kind := rng.choice([*LEAVES, *nested, *nested]):
            case "try":
                return kind, [*block(), (rng.choice(["flaky", "bad call", "timeout"]),)], block()
            case "loop" | "again":
                return kind, block()
            case "gather":
                return kind, [("step",), *block(True)], [("step",), *block(True)]
        return ("step",) if in_branch and kind == "write" else (kind,)

    return [statement() for _ in range(rng.randint(1, 3))]


async def interpret(machine, block, path, trace):
    for number, (kind, *inner) in enumerate(block):
        name = f"{path}.{number}"
        machine.point(f"before {name}")
        if kind == "try":
            try:
                await interpret(machine, inner[0], f"{name}t", trace)
            except (Declined, WaitTimeout) as error:
                trace.append([type(error).__name__, getattr(error, "code", None)])
                await interpret(machine, inner[1], f"{name}e", trace)
        elif kind == "loop":
            for round_ in range(2):
                await interpret(machine, inner[0], f"{name}r{round_}", trace)
        elif kind == "again":  # the same name, until it works
            try:
                await machine.do("flaky", name)
            except Declined:
                await interpret(machine, inner[0], f"{name}a", trace)
                trace.append(await machine.do("flaky", name))
        elif kind == "gather":
            trace += await machine.gather(
                [branch(machine, each, f"{name}b{n}") for n, each in enumerate(inner)]
            )
        else:
            trace.append(await machine.do(kind, name))
        machine.point(f"after {name}")
    return trace


async def branch(machine, block, path):
    trace = []
    with suppress(Declined, WaitTimeout):
        await interpret(machine, block, path, trace)
    return trace


def without_a_loop(coroutine):
    try:
        coroutine.send(None)
    except StopIteration as returned:
        return returned.value
    raise AssertionError("it has awaited something")


class Model:
    def __init__(self):
        self.tries, self.effects, self.unsaved, self.on_failure = Counter(), [], [], []

    def point(self, _):
        pass

    async def gather(self, branches):
        return [await each for each in branches]

    async def do(self, kind, name):
        if kind == "write":
            return self.unsaved.append(name)
        self.effects += self.unsaved
        self.unsaved.clear()
        self.tries[name] += 1
        if kind == "timeout":
            raise WaitTimeout
        if kind == "bad call" or (kind == "flaky" and self.tries[name] == 1):
            raise Declined(name, len(name))
        if kind == "defer":
            self.on_failure.append(f"{name} undone")
        if kind not in ("sleep", "say"):
            self.effects.append(name)
        return {"sleep": None, "defer": None, "say": [0, 1], "race": [name, 0]}.get(kind, name)

    def run(self, block):
        try:
            outcome = without_a_loop(interpret(self, block, "", []))
        except (Declined, WaitTimeout) as error:
            return type(error).__name__, Counter(self.effects + self.on_failure)
        return outcome, Counter(self.effects + self.unsaved)


class Real:
    def __init__(self, app, is_async):
        self.app, self.is_async = app, is_async
        self.tries, self.points, self.lost_attempts, self.said = Counter(), set(), set(), Counter()

    def point(self, name):
        """Take the job away, as a relay does from a dead worker, so that nothing more commits."""
        claim = current_claim()
        if name not in self.points and claim.number not in self.lost_attempts:
            self.points.add(name)
            self.lost_attempts.add(claim.number)
            delivery = Delivery([claim.id], claim.token, "w")
            assert self.app._servers.settle(delivery, [Ending(claim.id, Outcome.HANDED_BACK)])
        if claim.number in self.lost_attempts:
            raise Lost

    async def gather(self, branches):
        return await asyncio.gather(*branches)

    def step(self, name, is_flaky):
        write(name)
        return self.finish_step(name, is_flaky)

    async def async_step(self, name, is_flaky):
        await asyncio.sleep(0.001)
        write(name)
        await asyncio.sleep(0.002 * (len(name) % 3))
        return self.finish_step(name, is_flaky)

    def finish_step(self, name, is_flaky):
        self.point(f"in {name} {self.tries[name]}")
        self.tries[name] += 1
        if is_flaky and self.tries[name] == 1:
            raise Declined(name, len(name))
        return name

    async def do(self, kind, name):
        job = current_job()
        match kind:
            case "step" | "flaky" if self.is_async:
                return await job.step(name, self.async_step, name, kind == "flaky")
            case "step" | "flaky":
                return job.step(name, self.step, name, kind == "flaky")
            case "write":
                return write(name)
            case "call" | "bad call":
                return job.call(name, does.s(name, kind == "bad call"))
            case "sleep":
                return job.sleep(name, 50)
            case "timeout":
                return job.wait_for(f"never {name}", timeout=50)
            case "say":
                first = job.wait_for(f"say {name}")
                self.point(f"between {name}")
                return [first, job.wait_for(f"say {name}")]
            case "defer":
                job.defer(name, does.s(name))
                return job.defer(f"{name} undone", does.s(f"{name} undone"), only_on_failure=True)
        slow = job.start(f"{name} slow", does.s(f"{name} slow").set(countdown=10**7))
        quick = job.start(name, does.s(name))
        self.point(f"started {name}")
        winner = job.first(f"{name} race", [f"late {name}", slow, quick])
        job.step(f"{name} late", self.app.jobs.emit, f"late {name}", 0, to=job.id)
        slow.cancel()
        self.point(f"cancelled {name}")
        return [winner.result(), job.wait_for(f"late {name}")]

    def run(self, world, block):
        def body(_):
            coroutine = interpret(self, block, "", [])
            return coroutine if self.is_async else without_a_loop(coroutine)

        result, clock = function(body).delay(), Clock(self.app)
        for _ in range(200):
            drain(propagate=False)
            if result.ready():
                outcome = result.get(propagate=False)
                return (type(outcome).__name__ if result.failed() else outcome), world.effects()
            for (name,) in world.sql("SELECT name FROM taskqueues.saved WHERE ended_at IS NULL"):
                if (event := name.partition("\n")[0]).startswith("say"):
                    self.app.jobs.emit(event, self.said[event], to=result.id)
                    self.said[event] += 1
            clock.advance(60)
        raise AssertionError("it never ended")


@pytest.mark.guarantee("same-branch")
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("seeds", [range(6), range(6, 12), range(12, 18)], ids=str)
def test_a_function_does_what_it_would_do_straight_through(app, world, seeds, is_async):
    for seed in seeds:
        block = program(random.Random(seed), 2, is_async)
        world.sql("DELETE FROM effects; DELETE FROM taskqueues.saved")
        assert Real(app, is_async).run(world, block) == Model().run(block), (seed, block)
