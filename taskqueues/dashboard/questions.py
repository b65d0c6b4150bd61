"""What an operator is asked before jobs are retried, cancelled or terminated."""

from collections.abc import Iterator, Mapping, Sequence

from taskqueues.api.filters import filter_to_act_on
from taskqueues.dashboard.cells import Button, Buttons, Heading, Link, Notice, Pairs, Section
from taskqueues.dashboard.job_cells import TAKES, by_state, state_of
from taskqueues.dashboard.job_filters import read_filters, typed_filters
from taskqueues.dashboard.page import Page
from taskqueues.dashboard.site import Question
from taskqueues.errors import NotFound, TaskQueuesError
from taskqueues.model.display import counted
from taskqueues.model.text import check_name, show
from taskqueues.ops.job import job_or_none
from taskqueues.store.queries import runs
from taskqueues.store.queries.ends import live_among
from taskqueues.store.workflows.queries import relatives

_EFFECTS = {
    "retry": "Each runs again with its retry count reset, and its workflow goes on.",
    "cancel": "The rest of each chain ends too. A running job goes on, but can commit nothing.",
    "terminate": "The rest of each chain ends too. A prefork worker kills a running job.",
}
# What a question weighs in memory besides its ids, roughly.
_QUESTION_BYTES = 10_000


def question(page: Page, action: str) -> Iterator[Section]:
    if action == "cancel-workflow":
        return _about_workflow(page, check_name(page.text("job", strip=False), "the job id"))
    if action in _EFFECTS:
        return _about_one(page, action, page.text("job", strip=False))
    if (verb := action.removesuffix("-many")) in _EFFECTS:
        return _about_many(page, verb, action)
    raise NotFound(f"there is nothing to confirm for {show(action)}")


def _about_many(page: Page, verb: str, action: str) -> Iterator[Section]:
    typed, jobs = typed_filters(page), page.site.app.jobs
    which = filter_to_act_on(page.site.db, **read_filters(typed))
    if verb == "retry":
        # A job that is counted here, and then is retried and fails anew, no longer matches.
        bulk = jobs._to_retry(which._replace(until=which.until or page.now))
    else:
        bulk = jobs._to_cancel(which, verb == "terminate")
    selection = bulk.select()
    filters = Pairs([f"{name}: {value}" for name, value in typed.items()])
    if not selection.counts:
        yield Heading((f"No job to {verb}",), filters)
        yield Buttons((Link("Go back", page.way_back),))
        return
    weight = _QUESTION_BYTES + sum(map(len, selection.texts))
    page.site.questions.put(page.intent, Question(action, bulk, selection), weight)
    label = f"{verb.title()} {counted(selection.counts.total(), 'job')}"
    yield from _ask(
        page, label, action, typed, [filters, by_state(selection.counts), _EFFECTS[verb]]
    )


def _about_one(page: Page, verb: str, job_id: str) -> Iterator[Section]:
    label, which = f"{verb.title()} 1 job", {"job": job_id}
    if job := job_or_none(page.site.db, job_id):
        is_stopping = job_id in runs.stopping_ids(page.site.db)
        if job.state not in TAKES["cancel" if verb == "terminate" else verb] and not (
            is_stopping and verb == "terminate"
        ):
            yield Buttons((Link("Go back", page.way_back),))
            raise TaskQueuesError(f"job {show(job_id)} is {job.state}; there is nothing to {verb}")
        about: object = (job.task, *state_of(job, is_stopping), job_id)
    else:
        label, about = f"{verb.title()} this step", page.site.explainer.workflow(job_id).summary
    yield from _ask(page, label, verb, which, [about, _EFFECTS[verb]])


def _about_workflow(page: Page, some_id: str) -> Iterator[Section]:
    if not job_or_none(page.site.db, some_id):
        page.site.explainer.workflow(some_id)  # it refuses an unknown id
    live = live_among(page.site.db, list(relatives(page.site.db, [some_id])))
    effect = (
        f"It has {counted(len(live), 'unfinished job')}, counting callers and called jobs. "
        "No further step starts. A running job goes on, but can commit nothing."
    )
    yield from _ask(page, "Cancel workflow", "cancel-workflow", {"job": some_id}, [some_id, effect])


def _ask(
    page: Page, label: str, action: str, hidden: Mapping[str, str], lines: Sequence[object]
) -> Iterator[Section]:
    yield Heading((f"{label}?",))
    yield Notice("secondary", lines)
    yield Buttons((Button(label, action, hidden), Link("Go back", page.way_back)))
