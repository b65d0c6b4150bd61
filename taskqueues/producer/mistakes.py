"""Warning of options that are likely mistakes. Celery accepts any option, and passes it on."""

import difflib
import warnings
from collections.abc import Iterable
from functools import lru_cache

# What other job queues call our options.
_ELSEWHERE = {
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
# The options that a slip of the keyboard would silently turn off.
_MEANT = (
    *("countdown", "dimensions", "eta", "expires", "extra_dimensions", "idempotency_key", "key"),
    *("link", "link_error", "max_delay", "on_key", "priority", "queue", "resources", "slices"),
    *("soft_time_limit", "tags", "task_id", "time_limit", "transactional", "weight"),
)
# Celery's own options that look like one of those.
_LOOKALIKES = ("timelimit", "task_type")


def warn_of_mistakes(task_name: str, options: Iterable[str]) -> None:
    _warn_once(task_name, tuple(options))


@lru_cache(maxsize=4096)
def _warn_once(task_name: str, options: tuple[str, ...]) -> None:
    for option in options:
        _warn_once_of(task_name, option)


@lru_cache(maxsize=4096)
def _warn_once_of(task_name: str, option: str) -> None:
    if option in (*_MEANT, *_LOOKALIKES) or option.startswith("taskqueues_"):
        return
    close = [f"{name}=" for name in difflib.get_close_matches(option, _MEANT, 1, cutoff=0.82)]
    if meant := _ELSEWHERE.get(option) or "".join(close):
        message = f"{task_name!r} was sent with {option}=, which does nothing; use {meant}"
        warnings.warn(message, stacklevel=2)
