"""Validating a call's options that become columns of its job, and warning of misspelt options."""

import difflib
import warnings
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any, NamedTuple

from celery import Task
from celery.utils.time import maybe_make_aware

from taskqueues.errors import TaskQueuesError
from taskqueues.model.attempts import Claim
from taskqueues.model.messages.payload import Decoded
from taskqueues.model.parsing.durations import CENTURY, to_seconds
from taskqueues.model.records import PRIORITIES, Deadline
from taskqueues.model.tags import MOST_TAGS, check_tags, merge_tags
from taskqueues.model.text import show
from taskqueues.producer.collect import refuse_if_transactional
from taskqueues.producer.other_packages import lock_package_of

# The options that a canvas passes down to each step that does not set them itself, mapped to the
# option names in which the steps carry them. Stored chains contain those names, so never rename
# them.
HANDED_DOWN = {
    name: f"taskqueues_{name}" for name in ("tags", "weight", "extra_dimensions", "resources")
}
# A private option for a job that does not belong to whichever job happens to send it, such as a
# chord's body or a cron job's run. It is stored too.
NO_SENDERS_TAGS = "taskqueues_no_senders_tags"


# The names that other job queues have for our options, mapped to what to use instead.
_NAMES_IN_OTHER_QUEUES = {
    **dict.fromkeys(("delay", "defer_by", "run_in", "schedule_in", "wait"), "countdown="),
    **dict.fromkeys(("run_at", "run_after", "schedule_at", "defer_until", "execute_at"), "eta="),
    **dict.fromkeys(("depends_on", "after"), "a chain, as in `first.s() | second.s()`"),
    "job_id": "task_id=",
    "job_timeout": "time_limit=",
    "ttl": "expires=",
    "queue_name": "queue=",
    **dict.fromkeys(("unique", "unique_key", "dedupe_key", "queueing_lock"), "key="),
    **dict.fromkeys(("limits", "fair_by", "batch_size"), "it on the task, in @app.task"),
}
# The options for which a misspelling gets a warning. Celery accepts any option name, so a misspelt
# one would silently do nothing.
_KNOWN_OPTIONS = (
    "deadline",
    *("countdown", "dimensions", "eta", "expires", "extra_dimensions", "idempotency_key", "key"),
    *("link", "link_error", "max_delay", "on_key", "priority", "queue", "resources", "slices"),
    *("soft_time_limit", "tags", "task_id", "time_limit", "transactional", "weight"),
)
# Real options of Celery's that would be mistaken for such misspellings.
_LOOKALIKES = ("timelimit", "task_type")


class Times(NamedTuple):
    countdown: float | None
    eta: datetime | None
    expires_in: float | None
    expires_at: datetime | None


def take_times(task: Task | None, options: Decoded) -> Times:
    """Remove the timing options from the call, and return them for the job's row.

    If they stayed in the message, Celery's worker would delay or expire it by itself.
    """
    countdown, eta = options.pop("countdown", None), options.pop("eta", None)
    expires = options.get("expires", getattr(task, "expires", None))
    options["expires"] = None
    for limit in ("time_limit", "soft_time_limit"):
        if options.get(limit) is not None:
            options[limit] = to_seconds(options[limit], limit)
    relative = isinstance(expires, int | float | timedelta)
    return Times(
        countdown=max(to_seconds(countdown, "countdown", least=-CENTURY), 0) if countdown else None,
        eta=None if countdown else _moment(eta, "eta"),
        expires_in=to_seconds(expires, "expires", least=-CENTURY) if relative else None,
        expires_at=None if relative else _moment(expires, "expires"),
    )


def deadline_of(given: object) -> Deadline:
    """Check the option `deadline`, which is a duration or a time."""
    if isinstance(given, datetime | str | None):
        return Deadline(stop_at=_moment(given, "deadline"))
    return Deadline(stop_in=to_seconds(given, "deadline"))


def take_tags(
    options: Decoded, senders: Sequence[Claim]
) -> tuple[dict[str, str] | None, float | None]:
    """Remove and return the call's tags and weight.

    The call's own tags go over those of its canvas, and these go over the tags of the job whose
    task is making the call. A batch has several `senders`, and passes on the tags that they all
    have. Refusing the call instead would make it fail or not by which jobs happen to share a batch.
    """
    layers = [options.pop(HANDED_DOWN["tags"], None), options.pop("tags", None)]
    weight = take_own_or_handed_down(options, "weight")
    if weight is not None and not (type(weight) in (int, float) and 0.001 <= weight <= 1000):
        raise TaskQueuesError(f"weight is {show(weight)}; give a number from 0.001 to 1000")
    if options.pop(NO_SENDERS_TAGS, False) or {} in layers:
        senders = ()
    given = merge_tags(*layers)
    own = {} if given is None else check_tags(given)
    if not senders:
        return own or None, weight

    named = given.keys() if isinstance(given, Mapping) else set()
    first, *others = theirs = [each.tags or {} for each in senders]
    common = {k: v for k, v in first.items() if all(each.get(k) == v for each in others)}
    differing = set[str]().union(*theirs) - common.keys()
    tags = {k: v for k, v in common.items() if k not in named} | own
    if len(tags) > MOST_TAGS:
        raise TaskQueuesError(
            f"there are {len(tags)} tags, with the inherited ones; a job may have {MOST_TAGS}, so "
            "drop an inherited tag by giving it as None"
        )
    # A weight is a tenant's. If a tag has changed, the new job may be another tenant's.
    keeps_all = not differing and common.items() <= tags.items() and bool(common or not others)
    return tags or None, weight or (senders[0].weight if keeps_all else None)


def take_transactional(task: Task | None, options: Decoded) -> bool:
    """Remove the option, and say whether the call joins a framework's open transaction."""
    given = options.pop("transactional", None)
    if given is None:
        return getattr(task, "transactional", True) is not False and not lock_package_of(task)
    if not isinstance(given, bool):
        raise TaskQueuesError(f"transactional is {show(given)}; give True or False")
    if not given:
        refuse_if_transactional("a call with transactional=False")
    return given


def take_own_or_handed_down(options: Decoded, name: str) -> Any:
    """Remove and return an option: the call's own value, or else the one from its canvas."""
    own, handed_down = options.pop(name, None), options.pop(HANDED_DOWN[name], None)
    return handed_down if own is None else own


def lane_priority(priority: object) -> int:
    if priority is None:
        return 0
    if isinstance(priority, bool) or not isinstance(priority, int):
        raise TaskQueuesError(f"priority is {show(priority)}; give 0 (most urgent) to 9")
    return min(max(priority, PRIORITIES[0]), PRIORITIES[-1])


def _moment(value: object, name: str) -> datetime | None:
    if value is None:
        return None
    try:
        parsed = datetime.fromisoformat(value) if isinstance(value, str) else value
        # As in Celery, a naive time is in UTC. PostgreSQL refuses some offsets that Python takes.
        if isinstance(parsed, datetime):
            parsed = maybe_make_aware(parsed).astimezone(UTC)
    except (ValueError, OverflowError):
        parsed = None
    if not isinstance(parsed, datetime) or not 1970 <= parsed.year < 9000:
        raise TaskQueuesError(f"{name} is {show(value)}; give a datetime from 1970 to 8999")
    return parsed


def warn_of_mistakes(task_name: str, options: Iterable[str]) -> None:
    _warn_once(task_name, tuple(options))


@lru_cache(maxsize=4096)
def _warn_once(task_name: str, options: tuple[str, ...]) -> None:
    for option in options:
        _warn_once_of(task_name, option)


@lru_cache(maxsize=4096)
def _warn_once_of(task_name: str, option: str) -> None:
    if option in (*_KNOWN_OPTIONS, *_LOOKALIKES) or option.startswith("taskqueues_"):
        return
    close = difflib.get_close_matches(option, _KNOWN_OPTIONS, 1, cutoff=0.82)
    if meant := _NAMES_IN_OTHER_QUEUES.get(option) or (f"{close[0]}=" if close else None):
        message = f"{task_name!r} was sent with {option}=, which does nothing; use {meant}"
        warnings.warn(message, stacklevel=2)
