"""Reading Celery signatures in their serialised form, as plain dicts and lists."""

from collections.abc import Iterator, Mapping
from typing import Any


def tasks_among(steps: object) -> Iterator[Mapping[str, Any]]:
    """Yield every task in a signature or a list of them, including those in nested canvases."""
    if isinstance(steps, list | tuple):
        for step in steps:
            yield from tasks_among(step)
    elif isinstance(steps, Mapping):
        if steps.get("subtask_type") in ("chain", "group", "chord"):
            yield from tasks_among([steps["kwargs"].get(x) for x in ("tasks", "header", "body")])
        else:
            yield steps


def step_ids(steps: object) -> Iterator[str]:
    ids = (task["options"].get("task_id") for task in tasks_among(steps))
    return (step_id for step_id in ids if isinstance(step_id, str))
