"""Reading Celery signatures in their serialised form, as plain dicts and lists."""

from collections.abc import Iterator, Mapping


def step_ids(steps: object) -> Iterator[str]:
    """Yield the id of every task in a signature or a list of them, including nested canvases."""
    if isinstance(steps, list | tuple):
        for step in steps:
            yield from step_ids(step)
    elif isinstance(steps, Mapping):
        if steps.get("subtask_type") in ("chain", "group", "chord"):
            yield from step_ids([steps["kwargs"].get(part) for part in ("tasks", "header", "body")])
        elif isinstance(step_id := steps["options"].get("task_id"), str):
            yield step_id
