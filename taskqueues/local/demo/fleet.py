"""`taskqueues demo --tasks`: one job for each dimension set in some files."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from rich.console import Console
from sqlalchemy.orm import Session

from taskqueues.errors import TaskQueuesError
from taskqueues.local.demo.stage import fail_on, running_demo, satisfies
from taskqueues.local.demo.tasks import app
from taskqueues.matching.identity import Needs
from taskqueues.matching.satisfies import example_for, parts_of
from taskqueues.model.dimensions import Normalised, normalise_task
from taskqueues.model.parsing.files import Parsed, located, read_json_lines
from taskqueues.model.text import printable

_WAVE = 4
_SETS_A_WORKER = 8
_PAIRS_A_WORKER = 400


def run_fleet(console: Console, paths: Sequence[Path]) -> None:
    sets = read_sets(paths)
    profiles = derive_workers([normalise_task(given) for given in sets.values()])
    console.print(f"Read {len(sets)} dimension sets, and derived {len(profiles)} workers.")
    with running_demo(console) as demo:
        with Session(app.engine) as session, session.begin():
            sent_jobs = [demo.send(session, label, given) for label, given in sets.items()]
        left = sent_jobs
        for start in range(0, len(profiles), _WAVE):
            wave = dict(enumerate(profiles[start : start + _WAVE], start + 1))
            workers = [demo.start_bot(f"w{n}", has, "--pool=solo") for n, has in wave.items()]
            bots = [demo.bots[f"w{number}"] for number in wave]
            served = [sent for sent in left if any(satisfies(has, sent.needs) for has in bots)]
            demo.wait_for(served)
            demo.stack.retire(workers)
            left = [sent for sent in left if sent not in served]
            console.print(
                f"Workers {min(wave)} to {max(wave)}: {len(served)} done, {len(left)} waiting."
            )
        fail_on([demo.fault_of(sent) for sent in sent_jobs])
        ran = Counter(worker for sent in sent_jobs for worker in demo.workers_that_ran(sent))
        queues = {app.jobs.get(sent.job_id).queue for sent in sent_jobs}
    console.print(
        f"{ran.total()} of {len(sent_jobs)} jobs ran once each on a worker that matches, "
        f"through {len(queues)} queues and {len(ran)} workers."
    )


def read_sets(paths: Sequence[Path]) -> dict[str, Parsed]:
    """Read lines that are a dimension set, or that hold one under "dimensions"."""
    sets = {}
    for path in paths:
        for number, found in read_json_lines(path):
            given = found["dimensions"] if isinstance(found.get("dimensions"), dict) else found
            with located(path, number):
                normalise_task(given)
            sets[f"{printable(str(path))}, line {number}"] = given
    if not sets:
        raise TaskQueuesError("the files hold no dimension set; give one JSON object a line")
    return sets


def derive_workers(sets: Sequence[Normalised]) -> list[Normalised]:
    """Invent workers that together can run all of these dimension sets.

    Each worker covers only a few sets, all with the same pool and id. So most jobs do not match a
    given worker, and the demo really tests the routing.
    """

    def home(needs: Normalised) -> tuple[str, str]:
        return needs.get("id", [""])[0].split("|")[0], needs.get("pool", [""])[0]

    workers: list[Normalised] = []
    for _, neighbours in groupby(sorted(sets, key=home), key=home):
        has: Normalised = {}
        taken = _SETS_A_WORKER
        for needs in neighbours:
            if any(satisfies(worker, needs) for worker in workers):
                continue
            if taken == _SETS_A_WORKER or sum(map(len, has.values())) > _PAIRS_A_WORKER:
                has, taken = {}, 0
                workers.append(has)
            taken += 1
            for key, _, value in map(parts_of, example_for(Needs(needs).flats[0])):
                has[key] = sorted({*has.get(key, ()), value})
    return workers
