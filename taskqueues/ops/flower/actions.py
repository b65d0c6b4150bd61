"""What an operator can do from the pages. Each action returns what it has to report."""

from collections.abc import Callable

from taskqueues.api.bulk import Bulk
from taskqueues.api.filters import filter_to_act_on
from taskqueues.api.jobs import pause_of
from taskqueues.cursor.terms import Key
from taskqueues.errors import TaskQueuesError
from taskqueues.model.display import counted
from taskqueues.model.parsing import parse_text
from taskqueues.model.text import show
from taskqueues.ops.flower.job_page import read_filters, typed_filters
from taskqueues.ops.flower.page import Page
from taskqueues.ops.limit_words import named, paused_now
from taskqueues.ops.parts import emit_typed
from taskqueues.store.flow_control import pauses
from taskqueues.store.queries import runs

DONE_TO_JOBS = {"retry": "Retried", "cancel": "Cancelled", "terminate": "Terminated"}


def bulk(page: Page, verb: str) -> Bulk:
    jobs, which = (
        page.site.app.jobs,
        filter_to_act_on(page.site.db, **read_filters(typed_filters(page))),
    )
    return jobs._to_retry(which) if verb == "retry" else jobs._to_cancel(which, verb == "terminate")


def _on_many(verb: str) -> Callable[[Page], str]:
    return lambda page: f"{DONE_TO_JOBS[verb]} {counted(bulk(page, verb).run(), 'job')}."


def _on_one(verb: str) -> Callable[[Page], str]:
    def act(page: Page) -> str:
        jobs, job_id = page.site.app.jobs, page.text("job")
        terminate = verb == "terminate"
        was_stopping = terminate and job_id in runs.stopping_ids(page.site.db)
        if verb == "retry":
            jobs.retry(job_id)
        elif not (jobs.cancel(job_id, terminate=terminate) or was_stopping):
            return f"Job {show(job_id)} had already ended."
        return f"{DONE_TO_JOBS[verb]} job {show(job_id)}."

    return act


def _run_now(page: Page) -> str:
    job_id = page.text("job")
    moved = page.site.app.jobs.run_now(job_id)
    return f"Job {show(job_id)} {'is due now' if moved else 'was not waiting for its time'}."


def _cancel_workflow(page: Page) -> str:
    some_id = page.text("job")
    if page.site.app.jobs.cancel(some_id, workflow=True):
        return f"Cancelled the workflow of {show(some_id)}."
    return f"The workflow of {show(some_id)} had already ended."


def _emit(page: Page) -> str:
    name = page.text("event", strip=False)
    return emit_typed(page.site.db, page.site.app.jobs, name, page.text("value") or None)


def _quarantine(page: Page) -> str:
    page.site.app.matcher.quarantine(page.text("bot"), page.text("reason"))
    return f"Quarantined {show(page.text('bot'))}."


def _release(page: Page) -> str:
    bot, device = page.text("bot"), page.text("device") or None
    name = f"{show(device)} of {show(bot)}" if device else show(bot)
    released = page.site.app.matcher.release(bot, device=device)
    return f"Released {name}." if released else f"{name} was not quarantined or on probation."


def _pause(page: Page) -> str:
    typed = read_filters(typed_filters(page))
    needs = parse_text(page.text("dimensions"), compares=True) if page.text("dimensions") else None
    tags = typed.get("tags")
    pause = pause_of(
        page.text("task") or None,
        page.text("queue") or None,
        needs,
        tags if isinstance(tags, dict) else None,
    )
    return f"{'Paused' if pauses.add(page.site.db, pause) else 'Already paused'}: {pause}."


def _resume(page: Page) -> str:
    pause = pauses.in_force(page.site.db).get(page.text("pause"))
    if pause and pauses.remove(page.site.db, pause):
        return f"Resumed: {pause}."
    return "That pause had already been lifted."


def _set_limit(page: Page) -> str:
    def count(name: str) -> int | None:
        try:
            return int(page.text(name)) if page.text(name) else None
        except ValueError:
            raise TaskQueuesError(
                f"{name} is {show(page.text(name))}; give a whole number"
            ) from None

    name, key, rate = page.text("limit"), page.text("key") or None, page.text("rate") or None
    page.site.app.limits.set(
        name, key=key, concurrency=count("concurrency"), rate=rate, burst=count("burst")
    )
    return f"Overrode {named(name, key)}."


def _reset_limit(page: Page) -> str:
    name, key = page.text("limit"), _listed_key(page)
    page.site.app.limits.reset(name, key=key)
    return f"Reset {named(name, key)}."


def _pause_limit(page: Page) -> str:
    name, key = page.text("limit"), page.text("key") or None
    page.site.app.limits.pause(name, page.text("seconds"), key=key)
    return paused_now(page.site.db, name, key)


def _resume_limit(page: Page) -> str:
    name, key = page.text("limit"), _listed_key(page)
    if page.site.app.limits.resume(name, key=key):
        return f"Resumed {named(name, key)}."
    return "That pause had already ended."


def _listed_key(page: Page) -> str | None:
    """Nobody has typed this key, so any blanks around it are part of it."""
    return page.text("key", strip=False) or None


def _on_cron(verb: str, done: str) -> Callable[[Page], str]:
    def act(page: Page) -> str:
        getattr(page.site.app.crons, verb)(page.text("cron"))
        return f"{done} the cron job {show(page.text('cron'))}."

    return act


def _resume_cursor(page: Page) -> str:
    page.site.app.cursors.resume(page.text("cursor"), scope=page.text("scope"))
    return f"Resumed {Key(page.text('cursor'), page.text('scope'))}."


ACTIONS: dict[str, Callable[[Page], str]] = {
    **{verb: _on_one(verb) for verb in DONE_TO_JOBS},
    **{f"{verb}-many": _on_many(verb) for verb in DONE_TO_JOBS},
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
    "pause-cron": _on_cron("pause", "Paused"),
    "resume-cron": _on_cron("resume", "Resumed"),
    "trigger-cron": _on_cron("trigger", "Triggered"),
    "resume-cursor": _resume_cursor,
}
