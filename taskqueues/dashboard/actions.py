"""The actions behind the dashboard's buttons.

Each one reads its form from the page and returns a message for the operator, or raises
`TaskQueuesError` to refuse. If it found nothing to do, did only a part, or suspects a typo, it
returns the message as a `_warning`. `ACTIONS` at the end lists them.
"""

import threading
from collections.abc import Callable, Collection
from datetime import datetime

from taskqueues.api.jobs import pause_of
from taskqueues.cursor.terms import CursorKey
from taskqueues.dashboard.job_filters import read_tags
from taskqueues.dashboard.page import Page
from taskqueues.dashboard.state import ActionResult, Dashboard
from taskqueues.errors import TaskQueuesError
from taskqueues.model.comparisons import RESOURCE
from taskqueues.model.display import counted, pairs_of, spelled
from taskqueues.model.near_miss import hint
from taskqueues.model.parsing.pairs import parse_text
from taskqueues.model.text import show
from taskqueues.ops.parts import emit_typed
from taskqueues.ops.suggest import find_names
from taskqueues.ops.typos import key_warning, pause_warning
from taskqueues.ops.wording import (
    NOT_RETRIED,
    bot_or_unit,
    limit_or_key,
    paused_now,
    rate_with_unit,
)
from taskqueues.store.flow_control import key_limits, pauses
from taskqueues.store.flow_control.pauses import Pause
from taskqueues.store.functions import waits
from taskqueues.store.queries import runs, search
from taskqueues.store.queries.search import Filter

_DONE_TO_JOBS = {"retry": "Retried", "cancel": "Cancelled", "terminate": "Terminated"}
# Without it, two approvers who press at the same moment could both find the job still waiting.
_EMITTING = threading.Lock()


Report = str | ActionResult


def _warning(message: str) -> ActionResult:
    return ActionResult(message, "warning")


def _done(message: str, warning: str | None) -> Report:
    return _warning(f"{message} {warning}") if warning else message


def _on_many(verb: str) -> Callable[[Page], Report]:
    def act(page: Page) -> Report:
        asked = page.dashboard.pending_actions.take(page.text("intent"))
        if not asked or asked.action != f"{verb}-many":
            raise TaskQueuesError(
                f"this Flower no longer knows which jobs you confirmed, so none was changed; "
                f"ask to {verb} them again"
            )
        confirmed, done = asked.selection.counts.total(), asked.bulk.run(asked.selection.ids())
        if done == confirmed:
            return f"{_DONE_TO_JOBS[verb]} {counted(done, 'job')}."
        rest = NOT_RETRIED if verb == "retry" else "had moved on"
        some = f"{done:,} of {counted(confirmed, 'job')}"
        return _warning(f"{_DONE_TO_JOBS[verb]} {some}; the rest {rest}.")

    return act


def _on_one(verb: str) -> Callable[[Page], Report]:
    def act(page: Page) -> Report:
        jobs, job_id = page.dashboard.app.jobs, page.text("job", strip=False)
        terminate = verb == "terminate"
        was_stopping = terminate and job_id in runs.stopping_ids(page.dashboard.db)
        if verb == "retry":
            jobs.retry(job_id)
        elif not (jobs.cancel(job_id, terminate=terminate) or was_stopping):
            return _warning(f"Job {show(job_id)} had already ended.")
        return f"{_DONE_TO_JOBS[verb]} job {show(job_id)}."

    return act


def _run_now(page: Page) -> Report:
    job_id = page.text("job", strip=False)
    if page.dashboard.app.jobs.run_now(job_id):
        return f"Job {show(job_id)} is due now."
    return _warning(f"Job {show(job_id)} was not waiting for its time.")


def _cancel_workflow(page: Page) -> Report:
    some_id = page.text("job", strip=False)
    if page.dashboard.app.jobs.cancel(some_id, workflow=True):
        return f"Cancelled the workflow of {show(some_id)}."
    return _warning(f"The workflow of {show(some_id)} had already ended.")


def _emit(page: Page) -> Report:
    name = page.text("event", strip=False)
    if not page.text("value"):
        raise TaskQueuesError("an event cannot be taken back, so type a value; for none, type null")
    dashboard, to = page.dashboard, page.text("job", strip=False) or None
    try:
        since = datetime.fromisoformat(page.text("shown_at"))
    except ValueError:
        raise TaskQueuesError("this form is out of date, so nothing was sent; try again") from None
    with _EMITTING:
        # Events for one job queue up. So a second approval would answer the job's next wait of
        # that name, which its sender has never seen.
        if to and not waits.still_waits_for(dashboard.db, dashboard.settings, to, name, since):
            return _warning(
                f"Your {show(name)} was not sent, because that wait of job {show(to)} is over. "
                "Somebody else has answered it, it has timed out, or the job has ended."
            )
        return emit_typed(dashboard.db, dashboard.app.jobs, name, page.text("value"), to)


def _quarantine(page: Page) -> Report:
    bot, device = page.text("bot"), page.text("device") or None
    page.dashboard.app.matcher.quarantine(bot, page.text("reason"), device=device)
    return f"Quarantined {bot_or_unit(bot, device)}."


def _release(page: Page) -> Report:
    bot, device = page.text("bot"), page.text("device") or None
    name = bot_or_unit(bot, device)
    released = page.dashboard.app.matcher.release(bot, device=device)
    if released:
        return f"Released {name}."
    return _warning(f"{name} was not quarantined or on probation.")


def _pause(page: Page) -> Report:
    needs, tags = page.text("dimensions"), page.text("tags")
    pause = pause_of(
        page.text("task") or None,
        page.text("queue") or None,
        parse_text(needs, compares=True) if needs else None,
        read_tags(tags) if tags else None,
    )
    _check_known(page.dashboard, pause)
    if not pauses.add(page.dashboard.db, pause):
        return _warning(f"Already paused: {pause}.")
    return _done(f"Paused: {pause}.", pause_warning(page.dashboard.db, page.dashboard.fleet, pause))


def _check_known(dashboard: Dashboard, pause: Pause) -> None:
    """Refuse a pause with an unknown task, queue or dimension, which is probably a typo.

    Tags are not checked, because an operator may want to pause a tenant before its first job.
    """
    names = find_names(dashboard.db, list(dashboard.app.tasks))
    for field, name, which in (
        ("task", pause.task, Filter(task=pause.task)),
        ("queue", pause.queue, Filter(queue=pause.queue)),
    ):
        if name and name not in names[field] and not search.find(dashboard.db, which, 1):
            raise _unknown(field, name, names[field])
    known = needed_dimensions(dashboard) if pause.dimensions else set()
    for pair in (pair for pair in pairs_of(pause.dimensions or {}) if pair not in known):
        remedy = hint(pair, known, "to stop the bots that have it, quarantine them")
        raise TaskQueuesError(f"no job needs {show(pair)}; {remedy}")


def needed_dimensions(dashboard: Dashboard) -> set[str]:
    """Return the dimensions that any queue's jobs need, as `key=value`.

    Resources are left out, because a pause cannot name one.
    """
    snapshot = dashboard.sampler.latest()
    needs = [queue.dimensions or {} for queue in (snapshot.queues if snapshot else ())]
    plain = ({k: v for k, v in each.items() if not k.startswith(RESOURCE)} for each in needs)
    return {pair for each in plain for pair in pairs_of(each)}


def _unknown(field: str, name: str, known: Collection[str]) -> TaskQueuesError:
    remedy = hint(name, known, "`taskqueues pause` can pause it all the same")
    return TaskQueuesError(f"no job or worker has the {field} {show(name)}; {remedy}")


def _resume(page: Page) -> Report:
    pause = pauses.in_force(page.dashboard.db).get(page.text("pause"))
    if pause and pauses.remove(page.dashboard.db, pause):
        return f"Resumed: {pause}."
    return _warning("That pause had already been lifted.")


def _set_limit(page: Page) -> Report:
    def count(name: str) -> int | None:
        try:
            return int(page.text(name)) if page.text(name) else None
        except ValueError:
            raise TaskQueuesError(
                f"{name} is {show(page.text(name))}; give a whole number"
            ) from None

    name, key, rate = page.text("limit"), _typed_key(page), page.text("rate") or None
    concurrency, burst = count("concurrency"), count("burst")
    page.dashboard.app.limits.set(name, key=key, concurrency=concurrency, rate=rate, burst=burst)
    terms = {"concurrency": concurrency, "rate": rate_with_unit(rate), "burst": burst}
    given = spelled({term: value for term, value in terms.items() if value})
    return _done(f"Overrode {limit_or_key(name, key)}: {given}.", _key_warning(page, name, key))


def _key_warning(page: Page, name: str, key: str | None) -> str | None:
    return key_warning(page.dashboard.db, page.dashboard.app.limits._known()[name], key)


def _typed_key(page: Page) -> str | None:
    key, stored = page.text("key"), page.dashboard.app.limits._known().get(page.text("limit"))
    if stored and key.startswith(prefix := f"{stored.declared.per}="):
        raise TaskQueuesError(f"a key is only the tag's value; leave out {show(prefix)}")
    return key or None


def _reset_limit(page: Page) -> Report:
    name, key, limits = page.text("limit"), _listed_key(page), page.dashboard.app.limits
    stored = limits._known().get(name)
    was_overridden = (
        key_limits.read(page.dashboard.db, name, key) if key else stored and stored.overrides
    )
    limits.reset(name, key=key)
    if was_overridden:
        return f"Reset {limit_or_key(name, key)}."
    return _warning("That override was already gone.")


def _pause_limit(page: Page) -> Report:
    name, key = page.text("limit"), _typed_key(page)
    page.dashboard.app.limits.pause(name, page.text("seconds"), key=key)
    return _done(paused_now(page.dashboard.db, name, key), _key_warning(page, name, key))


def _resume_limit(page: Page) -> Report:
    name, key = page.text("limit"), _listed_key(page)
    if page.dashboard.app.limits.resume(name, key=key):
        return f"Resumed {limit_or_key(name, key)}."
    return _warning("That pause had already ended.")


def _listed_key(page: Page) -> str | None:
    """Return a key from a hidden field. It was not typed, so spaces around it are significant."""
    return page.text("key", strip=False) or None


def _switch_cron(paused: bool) -> Callable[[Page], Report]:
    def act(page: Page) -> Report:
        crons, name = page.dashboard.app.crons, page.text("cron", strip=False)
        if crons.get(name).paused == paused:
            return _warning(
                f"The cron job {show(name)} was {'already' if paused else 'not'} paused."
            )
        if paused:
            crons.pause(name)
        else:
            crons.resume(name)
        return f"{'Paused' if paused else 'Resumed'} the cron job {show(name)}."

    return act


def _trigger_cron(page: Page) -> Report:
    name = page.text("cron", strip=False)
    page.dashboard.app.crons.trigger(name)
    return f"Triggered the cron job {show(name)}."


def _resume_cursor(page: Page) -> Report:
    key = CursorKey(page.text("cursor", strip=False), page.text("scope", strip=False))
    was_held = page.dashboard.app.cursors.resume(key.name, scope=key.scope)
    return f"Resumed {key}." if was_held else _warning(f"Left {key} as it is: it was not held.")


ACTIONS: dict[str, Callable[[Page], Report]] = {
    **{verb: _on_one(verb) for verb in _DONE_TO_JOBS},
    **{f"{verb}-many": _on_many(verb) for verb in _DONE_TO_JOBS},
    "run-now": _run_now,
    "cancel-workflow": _cancel_workflow,
    "emit": _emit,
    "quarantine": _quarantine,
    "release": _release,
    "pause": _pause,
    "resume": _resume,
    "set-limit": _set_limit,
    "reset-limit": _reset_limit,
    "pause-limit": _pause_limit,
    "resume-limit": _resume_limit,
    "pause-cron": _switch_cron(paused=True),
    "resume-cron": _switch_cron(paused=False),
    "trigger-cron": _trigger_cron,
    "resume-cursor": _resume_cursor,
}
