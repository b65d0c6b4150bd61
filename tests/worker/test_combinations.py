"""Jobs with random combinations of features, on random kinds of worker, keep the guarantees.

`make chaos` draws many more, by setting COMBINATIONS to a number of workers.
"""

import asyncio
import os
import random
import re
import subprocess
import time
from itertools import count, pairwise, product

import pytest

from bench.remote_access import token_only
from taskqueues import Limit, current_job
from taskqueues.worker import programs
from tests.project import app as project
from tests.project import folder, note_start, write_effect
from tests.support import free_port, until
from tests.worker.test_busy_jobs import hold_the_gil

HAS_TASKS = True
LEASE, JOBS = 4, 12
WORKERS = list(product([False, True], ["prefork", "asyncio", "threads", "gevent", "solo"]))
SAMPLE = [0, 1, 3, 5, 7]
SEEDS = range(int(os.environ["COMBINATIONS"])) if "COMBINATIONS" in os.environ else SAMPLE
ACTIVITIES = ["sleeps", "checkpoints", "steps", "progress", "prints", "holds the GIL"]


def draw(rng, name, pool, is_remote):
    def chance(share):
        return rng.random() < share

    case = {"name": name, "activity": rng.choice(ACTIVITIES)}
    for feature in ("is_async", "keeps_log", "has_unit", "has_time_limit"):
        case[feature] = chance(0.5)
    for feature in ("is_limited", "retries", "waits", "hands_back"):
        case[feature] = chance(0.25)
    case["writes"] = chance(0.5) and not is_remote
    case["has_program"] = chance(0.5) and pool == "prefork"
    case["seconds"] = 1.4 * LEASE if chance(0.15) else rng.choice([0, 0.1])
    can_be_stopped = pool in ("prefork", "gevent") or case["is_async"]
    stops = ["overruns", "is terminated"] if can_be_stopped else []
    case["fate"] = rng.choice(["succeeds", "succeeds", "succeeds", "fails", *stops])
    return case


def life(task, case):
    """Do what the case says. It yields wherever the task is to let others run."""
    job, name = current_job(), case["name"]
    if case["retries"] and not (has_retried := folder() / name).exists():
        has_retried.touch()
        raise task.retry(countdown=0, exc=OSError("once"))
    if case["waits"]:
        job.sleep("nap", 0.3)
    if case["hands_back"] and not job.checkpoint:
        job.save_checkpoint("handed back")
        job.hand_back()
    print(f"<{name}>")
    program = subprocess.Popen(["sleep", "300"]) if case["has_program"] else None
    note_start(task, [name, "began", job.devices, program and program.pid])
    try:
        is_endless = case["fate"] in ("overruns", "is terminated")
        ends_at = time.monotonic() + (300 if is_endless else case["seconds"])
        for turn in count(1):
            match case["activity"]:
                case "steps" if turn < 500:
                    job.step(f"step {turn}", int)
                case "checkpoints" | "steps":
                    job.save_checkpoint(turn)
                case "progress":
                    task.update_state(state="PROGRESS", meta={"turn": turn})
                case "prints":
                    print(f"<{name}>")
                case "holds the GIL":
                    hold_the_gil(min(case["seconds"], 0.05 if is_endless else 300))
            yield 0.02 if case["activity"] in ("sleeps", "prints") else 0.0001
            if time.monotonic() > ends_at:
                break
        if case["writes"]:
            write_effect(task, name)
    finally:
        note_start(task, [name, "ended", job.devices, None])
    if program:
        program.kill()
    if case["fate"] == "fails":
        raise ValueError(name)


def plain(self, case):
    steps = life(self, case)
    try:
        for pause in steps:
            time.sleep(pause)
    finally:
        steps.close()


async def asynchronous(self, case):
    steps = life(self, case)
    try:
        for pause in steps:
            await asyncio.sleep(pause)
    finally:
        steps.close()


# Shared tasks would declare their limit in every test.
TASKS = {
    (is_async, keeps_log, is_limited): project.task(
        asynchronous if is_async else plain,
        name=f"tests.combination {is_async} {keeps_log} {is_limited}",
        bind=True,
        shared=False,
        keep_log=keeps_log,
        limits=[Limit("combinations", concurrency=1)] * is_limited,
    )
    for is_async, keeps_log, is_limited in product([False, True], repeat=3)
}


def send(app, case):
    options = {"dimensions": {"os": "any"}, "resources": {"gpu": 1} if case["has_unit"] else {}}
    if case["fate"] == "overruns":
        options["time_limit"] = 1.5
    elif case["has_time_limit"]:
        options["time_limit"] = 200
    task = TASKS[case["is_async"], case["keeps_log"], case["is_limited"]]
    return app.send_task(task.name, [case], **options)


def expected_outcomes(case):
    before = {"retries": "retried", "waits": "suspended", "hands_back": "handed_back"}
    last = {"succeeds": "succeeded", "is terminated": "cancelled"}.get(case["fate"], "failed")
    return [*(outcome for feature, outcome in before.items() if case[feature]), last]


def assert_take_turns(notes):
    for one, following in pairwise(notes):
        assert (one[1], following[1]) != ("began", "began"), f"{one[0]} and {following[0]} overlap"


@pytest.mark.timeout(300)
@pytest.mark.parametrize("seed", SEEDS)
def test_any_combination_of_features_keeps_the_guarantees(app, world, cluster, configure, seed):
    configure(lease_seconds=LEASE)
    rng, (is_remote, pool) = random.Random(seed), WORKERS[seed % len(WORKERS)]
    cases = {f"job {n}": draw(rng, f"job {n}", pool, is_remote) for n in range(JOBS)}
    cluster.relay()
    env = {}
    if is_remote:
        cluster.gateway(port := free_port()).wait_ready()
        env = token_only(app, port, "far", "default")
    options = ["--concurrency=4", f"--pool={pool}", "--device=gpu=0,1"]
    cluster.bot("b", "os=any", options=options, env=env)
    cluster.wait_ready()
    results = {name: send(app, case) for name, case in cases.items()}
    doomed = {name for name, case in cases.items() if case["fate"] == "is terminated"}

    def all_ended():
        for name in doomed.intersection(each["label"][0] for each in world.starts()):
            app.jobs.cancel(results[name].id, terminate=True)
            doomed.remove(name)
        is_stopping = world.count("ended_jobs", "runs_until IS NOT NULL")
        return not (is_stopping or world.count("live_jobs", "task LIKE 'tests.%'"))

    until(all_ended, 200)
    notes = [each["label"] for each in world.starts()]
    for name, case in cases.items():
        result, expected = results[name], expected_outcomes(case)
        # While another job holds the GIL, a remote worker may not read the answer to its claim.
        # And a remote gevent worker gives back an async job that has waited long for its turn.
        history = [x for x in app.jobs.history(result.id) if "another async" not in (x.error or "")]
        outcomes = [x.outcome for x in history if "never confirmed" not in (x.error or "")]
        if len(outcomes) < len(history):  # such an attempt may have been the one that was to retry
            outcomes, expected = outcomes[-1:], expected[-1:]
        # On a busy machine, a short sleep can be over before the job is suspended.
        assert outcomes in (expected, [x for x in expected if x != "suspended"]), (
            world.job(result).error,
            case,
        )
        assert ("TimeLimit" in (world.job(result).error or "")) == (case["fate"] == "overruns"), (
            case
        )
        assert world.effects()[name] == (case["writes"] and case["fate"] == "succeeds"), case
        *earlier, (_, _, devices, program) = [x for x in notes if x[:2] == [name, "began"]]
        assert len(earlier) <= len(history) - len(outcomes), case
        assert len(devices.get("gpu", ())) == case["has_unit"], case
        assert not program or until(lambda pid=program: programs.is_gone(pid))
        if case["keeps_log"]:
            assert set(re.findall("<(job .*?)>", app.jobs.log(result.id))) == {name}, case
    for unit in "01":
        assert_take_turns([x for x in notes if x[2].get("gpu") == [unit]])
    # A limit's place is free as soon as a job has been cancelled.
    limited = [
        x for x, its in cases.items() if its["is_limited"] and its["fate"] != "is terminated"
    ]
    assert_take_turns([x for x in notes if x[0] in limited])
