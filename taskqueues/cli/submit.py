"""`taskqueues submit`."""

from itertools import islice
from pathlib import Path

import click
from celery import Signature
from rich.console import Console
from rich.progress import track

from taskqueues.api.enqueue import Built
from taskqueues.cli.arguments import call_options, duration
from taskqueues.cli.output import json_option, print_json
from taskqueues.cli.root import Target, pass_target
from taskqueues.db.errors import explained
from taskqueues.db.sessions import transaction_on
from taskqueues.errors import TaskQueuesError
from taskqueues.model.display import counted
from taskqueues.model.parsing.files import Parsed, located, read_json_lines
from taskqueues.model.text import show
from taskqueues.producer.collect import Collector
from taskqueues.producer.copies import Copier
from taskqueues.producer.keys import ON_KEY
from taskqueues.producer.send import producer_of

_OPTIONS = (
    "dimensions",
    "extra_dimensions",
    "resources",
    "slices",
    "queue",
    "priority",
    "tags",
    "weight",
    "key",
    "on_key",
    "max_delay",
    "idempotency_key",
    "countdown",
    "eta",
    "expires",
)
_CHUNK = 2000


@click.command()
@click.argument("task")
@call_options
@click.option("--countdown", type=duration, help="Run after this long, such as 90s.")
@click.option("--expires", type=duration, help="Give up if it has not started after this long.")
@click.option("--priority", type=click.IntRange(0, 9))
@click.option("--queue")
@click.option("--key", help="Merge with a waiting job of this task that has the same key.")
@click.option("--on-key", type=click.Choice(ON_KEY), help="What --key does to the waiting job.")
@click.option("--max-delay", type=duration, help="The most that replacing may delay the job.")
@click.option("--idempotency-key", help="Add nothing if a job of this task with this key is kept.")
@click.option("--file", type=click.Path(path_type=Path), help="JSON Lines, one job a line.")
@json_option
@pass_target
def submit(target: Target, /, task: str, file: Path | None, as_json: bool, **given: object) -> None:
    """Enqueue TASK, and print the job's id. With --file, enqueue all of its jobs or none.

    A line may hold args, kwargs, dimensions, extra_dimensions, resources, slices, queue, priority,
    tags, weight, key, on_key, max_delay, idempotency_key, countdown, eta and expires. The options
    are the defaults for what it leaves out.
    """
    target.signature(task, (), {})
    if file and given["idempotency_key"] is not None:
        raise TaskQueuesError(
            "--idempotency-key would be every job's, so only the first would be added; "
            'give each line its own "idempotency_key"'
        )
    calls = list(read_json_lines(file)) if file else [(0, {})]
    if not calls:
        raise TaskQueuesError(f"{show(str(file))} holds no job; give one JSON object a line")
    errors = Console(stderr=True)
    progress = iter(
        track(calls, "Enqueueing", console=errors, disable=not (file and errors.is_terminal))
    )
    ids: list[str] = []
    with explained(), target.ready.engine.begin() as connection:
        while chunk := list(islice(progress, _CHUNK)):
            collector = Collector(target.db.url, transactional=True)
            copier, results = Copier(producer_of(target.app), collector, {}), []
            for number, call in chunk:
                with located(file, number):
                    results.append(copier.send(_signature(target, task, call, given)))
            built = Built(target.db, collector, results)
            ids += (result.id for result in built.write(transaction_on(connection)))
    if as_json:
        print_json({"ids": ids})
    else:
        click.echo(f"Enqueued {counted(len(set(ids)), 'job')}." if file else ids[0])


def _signature(target: Target, task: str, call: Parsed, defaults: dict[str, object]) -> Signature:
    if unknown := call.keys() - {"args", "kwargs", *_OPTIONS}:
        raise TaskQueuesError(
            f"{show(min(unknown))} is not a field; put the task's arguments under "
            '"args" or "kwargs"'
        )
    options = {k: v for given in (defaults, call) for k, v in given.items() if v is not None}
    args, kwargs = options.pop("args"), options.pop("kwargs")
    if not isinstance(args, list) or not isinstance(kwargs, dict):
        raise TaskQueuesError('"args" must be a list, and "kwargs" an object')
    return target.signature(task, tuple(args), kwargs).set(**options)
