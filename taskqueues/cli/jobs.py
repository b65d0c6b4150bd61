"""`taskqueues jobs`."""

import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial

import click
from rich.console import Console
from rich.progress import Progress

from taskqueues.api import logs
from taskqueues.api.bulk import Bulk
from taskqueues.api.filters import filter_of, filter_to_act_on
from taskqueues.cli.arguments import tag_option
from taskqueues.cli.output import json_option, print_fields, print_json, print_rows
from taskqueues.cli.overview import print_explanation, print_tree
from taskqueues.cli.root import Target, pass_target
from taskqueues.db.outage import retry_during_outage
from taskqueues.errors import DatabaseUnavailable, TaskQueuesError
from taskqueues.model.display import counted
from taskqueues.model.logs import readable
from taskqueues.model.parsing.durations import parse_duration, parse_when
from taskqueues.model.records import JobState
from taskqueues.model.saved import Kind, own_name
from taskqueues.model.text import check_name, exception_line, from_the_task, printable_lines, show
from taskqueues.ops.job import due_time, earlier_tracebacks, job_or_none, shown_fields
from taskqueues.ops.listing import listed
from taskqueues.ops.parts import emit_typed
from taskqueues.ops.suggest import find_names, near_misses
from taskqueues.ops.times import elapsed
from taskqueues.ops.tree import Tree
from taskqueues.ops.wording import NOT_RETRIED
from taskqueues.store.functions import queries
from taskqueues.store.lifecycle import erase
from taskqueues.store.queries import report, runs, search
from taskqueues.store.queries.search import Filter, Position
from taskqueues.store.workflows.families import descendants, relatives
from taskqueues.store.workflows.queries import without_quotes
from taskqueues.store.workflows.steps import is_unreached

_FOLLOW_POLL_SECONDS = 0.25


@click.group()
def jobs() -> None:
    """Look at jobs, cancel them and run them again."""


def _filter_options(command: Callable[..., None]) -> Callable[..., None]:
    def when(_: object, option: click.Parameter, text: str | None) -> object:
        return None if text is None else parse_when(text, f"--{option.name}")

    def length(_: object, __: object, text: str | None) -> object:
        return None if text is None else parse_duration(text, "--running-over")

    options = (
        click.option(
            "--state",
            type=click.Choice([state.value for state in JobState]),
            multiple=True,
            callback=lambda _, __, states: states or None,
            help="Repeat it for several.",
        ),
        click.option("--task", help="A task's name."),
        click.option("--queue", help="A name from `queues --json`."),
        click.option("--pool", help="A pool's name, queue:NAME for a plain queue, or id:*."),
        click.option("--worker", help="The node name of its latest attempt's worker."),
        tag_option,
        click.option("--error", help="A piece of the error's text."),
        click.option("--cause", help="A cause, as `jobs failures` shows it."),
        click.option(
            "--since",
            callback=when,
            help="Ended since then, or enqueued if it has not ended: 2h, or a time.",
        ),
        click.option("--until", callback=when, help="Like --since, but the upper bound."),
        click.option("--waiting-for", metavar="EVENT", help="It waits for this event."),
        click.option(
            "--running-over",
            metavar="DURATION",
            callback=length,
            help="It has been running for longer than this, such as 1h.",
        ),
    )
    for option in reversed(options):
        command = option(command)
    return command


# `cancel` does not have this filter, since its `--workflow` is a flag.
_workflow_option = click.option("--workflow", metavar="ID", help="Any id of its workflow.")
_limit_option = click.option(
    "--limit", default=50, show_default=True, type=click.IntRange(1, 10**6)
)
_dry_run_option = click.option("--dry-run", is_flag=True, help="Only count what the filters match.")


@jobs.command("list")
@_filter_options
@_workflow_option
@_limit_option
@click.option("--after", help="Continue from the position that a truncated list printed.")
@json_option
@pass_target
def list_(
    target: Target, /, limit: int, after: str | None, as_json: bool, **filters: object
) -> None:
    """List jobs: running, failed, waiting, and then the other ended ones."""
    position = None if after is None else Position.parse(after)
    found = search.find(target.db, filter_of(target.db, **filters), limit + 1, position)
    stopping = runs.stopping_ids(target.db)
    about = listed(target.db, [job.id for job in found[:limit]])
    rows = [
        {**asdict(job), "due_at": due_time(job), "stopping": job.id in stopping}
        | about[job.id]._asdict()
        for job in found[:limit]
    ]
    for row in () if as_json else rows:
        if row["stopping"]:
            row["state"] = "cancelled, stopping"
        for name in ("waited", "ran"):
            row[name] = None if row[f"{name}_seconds"] is None else elapsed(row[f"{name}_seconds"])
    columns = ["id", "task", "state", "attempts", "worker", "due_at", "waited", "ran", "waits_for"]
    print_rows(rows, columns, as_json, "No job matches.")
    if len(found) > limit:
        last = Position.of(found[limit - 1])
        click.echo(f"There are more; raise --limit, or go on with --after {last}", err=True)
    if not found:
        _suggest_names(target, filters)


@jobs.command()
@_filter_options
@_workflow_option
@_limit_option
@json_option
@pass_target
def failures(target: Target, /, limit: int, as_json: bool, **filters: object) -> None:
    """List the failures, grouped by task and cause. --cause picks a group's jobs."""
    groups = search.failures(target.db, filter_of(target.db, **filters))
    examples = search.examples(target.db, groups[:limit])
    rows = [{**each._asdict(), "example": examples[each.example_id]} for each in groups[:limit]]
    columns = ["jobs", "task", "state", "first_at", "last_at", "cause", "example"]
    print_rows(rows, columns, as_json, "No failure matches.")
    if len(groups) > limit:
        click.echo(f"There are {len(groups):,} groups; raise --limit to see them.", err=True)
    if not groups:
        _suggest_names(target, filters)


@jobs.command("show")
@click.argument("job_id")
@json_option
@pass_target
def show_(target: Target, job_id: str, as_json: bool) -> None:
    """Show a job, its attempts, its error, its workflow, and why it is where it is.

    It also takes the id of a group, a chord or a step that has no job.
    """
    job_id = without_quotes(target.db, check_name(job_id, "the job id"))
    job, workflow = job_or_none(target.db, job_id), Tree(target.db, job_id)
    why = target.explainer.job(job) if job else target.explainer.workflow(job_id)
    fields = shown_fields(target.db, job) if job else {"id": job_id}
    attempts = target.app.jobs.history(job_id) if job else []
    if as_json:
        around = {"parts": workflow.own_parts, "workflow": workflow.shape}
        history = list(map(asdict, attempts))
        print_json({**fields, "history": history, **around, "explanation": asdict(why)})
        return
    print_fields({name: value for name, value in fields.items() if name != "error"})
    if attempts:
        click.echo()
        rows = [{**asdict(each), "error": exception_line(each.error)} for each in attempts]
        print_rows(rows, list(rows[0]), False, "")
    for attempt in earlier_tracebacks(job, attempts) if job else ():
        click.echo(f"\nAttempt {attempt.number}:")
        click.echo(printable_lines(from_the_task(attempt.error or "").rstrip()))
    if not workflow.is_lone_job:
        click.echo()
        print_tree(workflow)
    click.echo(f"\n{printable_lines(job.error.rstrip())}\n" if job and job.error else "")
    print_explanation(why)


@jobs.command()
@click.argument("job_id")
@click.option("--all", "whole", is_flag=True, help="Show every part and every called job.")
@json_option
@pass_target
def tree(target: Target, job_id: str, whole: bool, as_json: bool) -> None:
    """Show the workflow that an id is part of: its steps, parts and calls, with their times."""
    job_id = without_quotes(target.db, check_name(job_id, "the id"))
    workflow = Tree(target.db, job_id, whole_canvas=True, up_to=sys.maxsize if whole else None)
    if as_json:
        print_json(workflow.shape)
    else:
        print_tree(workflow)


@jobs.command()
@click.argument("job_id")
@click.option(
    "--attempt",
    type=int,
    help="An attempt's number. The default is the latest, or all of a function's.",
)
@click.option("--follow", "-f", is_flag=True, help="Go on until the job, or --attempt, has ended.")
@pass_target
def log(target: Target, job_id: str, attempt: int | None, follow: bool) -> None:
    """Print what a job has logged and printed, if its task has keep_log=True."""
    *earlier, number = logs.attempts_of(target.db, target.ready.jobs.get(job_id), attempt)
    if not follow:
        has_text = _print_log(target.ready.jobs.log(job_id, attempt))
    elif attempt:
        has_text = _follow_attempt(target, job_id, number)
    else:
        has_text = _print_log("".join(logs.read(target.db, job_id, each) for each in earlier))
        has_text |= _follow_job(target, job_id, number)
    if not has_text:
        click.echo(
            "The log is empty. One is kept only for a task with keep_log=True, "
            "and a batch's only with its first job.",
            err=True,
        )


@jobs.command()
@click.argument("name")
@click.argument("value", metavar="[JSON]", required=False)
@click.option("--to", metavar="ID", help="Send it only to this job, after those sent before.")
@pass_target
def emit(target: Target, name: str, value: str | None, to: str | None) -> None:
    """Send an event to one job, or emit it for all, in which case its first value stands."""
    click.echo(emit_typed(target.db, target.ready.jobs, name, value, to))


@jobs.command()
@click.argument("job_ids", nargs=-1)
@_filter_options
@_workflow_option
@_dry_run_option
@pass_target
def retry(target: Target, /, job_ids: tuple[str, ...], dry_run: bool, **filters: object) -> None:
    """Run jobs again that ended without success: those named, or all that match.

    Any id of a workflow lets all of it go on.
    """

    def one(job_id: str) -> str:
        target.ready.jobs.retry(job_id)
        return "is pending again"

    if which := _chosen(target, job_ids, dry_run, filters):
        _act_on_all(target.ready.jobs._to_retry(which), "retried", dry_run, NOT_RETRIED)
    else:
        _act_on_each(job_ids, one, "retried")


@jobs.command()
@click.argument("job_ids", nargs=-1)
@_filter_options
@_dry_run_option
@click.option("--terminate", is_flag=True, help="Also kill it, if a prefork worker is running it.")
@click.option("--workflow", is_flag=True, help="Cancel all of the workflow that it is part of.")
@pass_target
def cancel(
    target: Target,
    /,
    job_ids: tuple[str, ...],
    dry_run: bool,
    terminate: bool,
    workflow: bool,
    **filters: object,
) -> None:
    """End the jobs that are named, or all that match, and the rest of their chains.

    A running one can commit nothing afterwards.
    """

    def one(job_id: str) -> str:
        cancelled = target.ready.jobs.cancel(job_id, terminate=terminate)
        done = cancelled or is_unreached(target.db, job_id)
        if not done and (state := target.app.jobs.get(job_id).state) != JobState.CANCELLED:
            raise TaskQueuesError(f"job {show(job_id)} had already ended as {state}")
        return "is cancelled" + still_running(descendants(target.db, [job_id]))

    def still_running(ids: set[str]) -> str:
        if terminate or ids.isdisjoint(runs.stopping_ids(target.db)):
            return ""
        return ". Its task runs on until it ends; --terminate stops it now"

    def with_workflow(some_id: str) -> str:
        if not target.ready.jobs.cancel(some_id, terminate=terminate, workflow=True):
            states = report.states(target.db, list(relatives(target.db, [some_id])))
            if JobState.CANCELLED not in states.values():
                raise TaskQueuesError(f"the workflow of {show(some_id)} had already ended")
        return "is cancelled, with all of its workflow" + still_running(
            relatives(target.db, [some_id])
        )

    if workflow and not job_ids:
        raise click.UsageError("--workflow takes ids, not filters")
    if which := _chosen(target, job_ids, dry_run, filters):
        _act_on_all(target.ready.jobs._to_cancel(which, terminate), "cancelled", dry_run)
    else:
        _act_on_each(job_ids, with_workflow if workflow else one, "cancelled")


@jobs.command()
@click.argument("job_ids", nargs=-1)
@_filter_options
@_workflow_option
@_dry_run_option
@pass_target
def delete(target: Target, /, job_ids: tuple[str, ...], dry_run: bool, **filters: object) -> None:
    """Erase the ended jobs that are named, or all that match, and the jobs that they called."""

    def one(job_id: str) -> str:
        target.db.transact(partial(erase.jobs, ids=[target.ready.jobs.get(job_id).id]))
        return "is deleted"

    if which := _chosen(target, job_ids, dry_run, filters):
        _act_on_all(target.ready.jobs._to_delete(which), "deleted", dry_run)
    else:
        _act_on_each(job_ids, one, "deleted")


@jobs.command("run-now")
@click.argument("job_ids", nargs=-1, required=True)
@pass_target
def run_now(target: Target, job_ids: tuple[str, ...]) -> None:
    """End the countdown, eta, back-off or sleep of the jobs that are named."""

    def one(job_id: str) -> str:
        if target.ready.jobs.run_now(job_id):
            return "is due now"
        if (job := target.app.jobs.get(job_id)).ended_at:
            raise TaskQueuesError(f"job {show(job_id)} had already ended as {job.state}")
        if job.state == JobState.RUNNING:
            return "is already running"
        wait = queries.open_wait(target.db, job_id)
        if wait and not wait.error and wait.kind != Kind.SLEEP:
            what = f"the {wait.kind} {show(own_name(wait.name))}"
            raise TaskQueuesError(f"job {show(job_id)} waits for {what}, not for a time")
        return "was already due"

    _act_on_each(job_ids, one, "hastened")


def _suggest_names(target: Target, filters: dict[str, object]) -> None:
    for field, meant in near_misses(find_names(target.db, target.app.tasks), filters).items():
        click.echo(f"Did you mean the {field.removesuffix('s')} {show(meant)}?", err=True)


def _chosen(
    target: Target, job_ids: Sequence[str], dry_run: bool, filters: dict[str, object]
) -> Filter | None:
    filtered = any(value is not None for value in filters.values())
    if bool(job_ids) == filtered or (job_ids and dry_run):
        raise click.UsageError("give either ids, or at least one filter; --dry-run is for filters")
    return filter_to_act_on(target.db, **filters) if filtered else None


def _act_on_all(bulk: Bulk, done_to: str, dry_run: bool, why_not: str = "") -> None:
    size, done, errors = bulk.size(), 0, Console(stderr=True)
    if dry_run:
        click.echo(f"{counted(size, 'job')} would be {done_to}.")
        if why_not:
            click.echo(f"That includes any that will be left out because they {why_not}.", err=True)
        return
    try:
        with Progress(console=errors, disable=not errors.is_terminal, transient=True) as progress:
            bar = progress.add_task("Working", total=size)
            for step in bulk.steps():
                done += step
                progress.update(bar, completed=done)
    finally:  # report progress after Ctrl-C too; running the command again does the rest
        click.echo(f"{done_to.title()} {done:,} of {counted(size, 'job')}.")
    if why_not and done < size:
        click.echo(f"The rest {why_not}.", err=True)


def _act_on_each(job_ids: Sequence[str], act: Callable[[str], str], done_to: str) -> None:
    refused = 0
    for job_id in job_ids:
        try:
            click.echo(f"{show(job_id)} {act(job_id)}.")
        except DatabaseUnavailable:
            raise
        except TaskQueuesError as error:
            click.echo(f"Error: {error}", err=True)
            refused += 1
    if len(job_ids) > 1:
        click.echo(f"{done_to.title()} {len(job_ids) - refused:,} of {len(job_ids):,} jobs.")
    if refused:
        raise SystemExit(1)


def _follow_job(target: Target, job_id: str, number: int) -> bool:
    has_text = _follow_attempt(target, job_id, number)
    while True:
        job = retry_during_outage(partial(target.app.jobs.get, job_id))
        if job.attempts > number:
            number += 1
            click.echo(f"--- attempt {number} ---", err=True)
            has_text |= _follow_attempt(target, job_id, number)
        elif job.ended_at:
            return has_text
        else:
            time.sleep(_FOLLOW_POLL_SECONDS)


def _follow_attempt(target: Target, job_id: str, number: int) -> bool:
    grace = target.app._parts.settings.stop_grace_seconds
    return sum(map(_print_log, logs.follow(target.db, job_id, number, grace))) > 0


def _print_log(text: str) -> bool:
    click.echo(readable(text), nl=False)
    return bool(text)
