"""`taskqueues jobs`."""

from dataclasses import asdict

import click

from taskqueues._text import check_name, last_line, printable_lines, show
from taskqueues.cli.output import json_option, print_fields, print_json, print_rows
from taskqueues.cli.overview import print_explanation
from taskqueues.cli.root import Target, pass_target
from taskqueues.errors import TaskQueuesError
from taskqueues.ops.job import find_job, shown_fields
from taskqueues.ops.tree import drawn, workflow_with
from taskqueues.store.records import JobState
from taskqueues.store.report import list_jobs
from taskqueues.store.workflows import is_unreached


@click.group()
def jobs() -> None:
    """Look at jobs, cancel them and run them again."""


@jobs.command("list")
@click.option("--state", type=click.Choice([state.value for state in JobState]))
@click.option("--task", help="Only this task's.")
@click.option("--queue", help="A name from `queues --json`. Its ended jobs need --state.")
@click.option("--limit", default=50, show_default=True, type=click.IntRange(1, 10**6))
@json_option
@pass_target
def list_(
    target: Target,
    state: str | None,
    task: str | None,
    queue: str | None,
    limit: int,
    as_json: bool,
) -> None:
    """List jobs: running, failed, waiting, and then the other ended ones."""
    found = list_jobs(
        target.db,
        JobState(state) if state else None,
        task=task and check_name(task, "--task"),
        queue=queue and check_name(queue, "--queue"),
        limit=limit + 1,
    )
    columns = ["id", "task", "state", "attempts", "worker", "due_at"]
    print_rows(list(map(asdict, found[:limit])), columns, as_json, "No such job.")
    if len(found) > limit:
        click.echo("There are more; raise --limit to see them.", err=True)


@jobs.command("show")
@click.argument("job_id")
@json_option
@pass_target
def show_(target: Target, job_id: str, as_json: bool) -> None:
    """Show a job, its attempts, its error, and why it is where it is."""
    job = find_job(target.db, job_id)
    fields, why = shown_fields(job), target.explainer.job(job)
    attempts = target.app.jobs.history(job_id)
    if as_json:
        print_json({**fields, "history": list(map(asdict, attempts)), "explanation": asdict(why)})
        return
    print_fields({name: value for name, value in fields.items() if name != "error"})
    if attempts:
        click.echo()
        rows = [{**asdict(each), "error": last_line(each.error)} for each in attempts]
        print_rows(rows, list(rows[0]), False, "")
    click.echo(f"\n{printable_lines(job.error.rstrip())}\n" if job.error else "")
    print_explanation(why)


@jobs.command()
@click.argument("job_id")
@json_option
@pass_target
def tree(target: Target, job_id: str, as_json: bool) -> None:
    """Show the whole workflow that a step is part of, with each step's state."""
    shape = workflow_with(target.db, job_id)
    print_json(shape) if as_json else click.echo("\n".join(drawn(shape)))


@jobs.command()
@click.argument("job_ids", nargs=-1, required=True)
@pass_target
def retry(target: Target, job_ids: tuple[str, ...]) -> None:
    """Run jobs again that ended without success. A chord's id retries its failed members."""
    for job_id in job_ids:
        target.ready.jobs.retry(job_id)
        click.echo(f"{show(job_id)} is pending again.")


@jobs.command()
@click.argument("job_ids", nargs=-1, required=True)
@click.option("--terminate", is_flag=True, help="Also kill it, if a prefork worker is running it.")
@pass_target
def cancel(target: Target, job_ids: tuple[str, ...], terminate: bool) -> None:
    """End jobs and the rest of their chains. A running one can commit nothing afterwards."""
    for job_id in job_ids:
        cancelled = target.ready.jobs.cancel(job_id, terminate=terminate)
        done = cancelled or is_unreached(target.db, job_id)
        if not done and (state := target.app.jobs.get(job_id).state) != JobState.CANCELLED:
            raise TaskQueuesError(f"job {show(job_id)} had already ended as {state}")
        click.echo(f"{show(job_id)} is cancelled.")
