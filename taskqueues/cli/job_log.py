"""`taskqueues jobs log`."""

import time
from functools import partial

import click

from taskqueues.api import logs
from taskqueues.cli.root import Target, pass_target
from taskqueues.db.outage import outlasting_outage
from taskqueues.model.logs import readable

_PAUSE = 0.25


@click.command()
@click.argument("job_id")
@click.option("--attempt", type=int, help="An attempt's number. The default is the latest.")
@click.option("--follow", "-f", is_flag=True, help="Go on until the job, or --attempt, has ended.")
@pass_target
def log(target: Target, job_id: str, attempt: int | None, follow: bool) -> None:
    """Print what a job has logged and printed, if its task has keep_log=True."""
    jobs = target.ready.jobs
    number = logs.attempt_of(jobs.get(job_id), attempt)
    if not follow:
        has_text = _print(jobs.log(job_id, attempt))
    elif attempt:
        has_text = _follow_attempt(target, job_id, number)
    else:
        has_text = _follow_job(target, job_id, number)
    if not has_text:
        click.echo(
            "The log is empty. One is kept only for a task with keep_log=True, "
            "and a batch's only with its first job.",
            err=True,
        )


def _follow_job(target: Target, job_id: str, number: int) -> bool:
    has_text = _follow_attempt(target, job_id, number)
    while True:
        job = outlasting_outage(partial(target.app.jobs.get, job_id))
        if job.attempts > number:
            number += 1
            click.echo(f"--- attempt {number} ---", err=True)
            has_text |= _follow_attempt(target, job_id, number)
        elif job.ended_at:
            return has_text
        else:
            time.sleep(_PAUSE)


def _follow_attempt(target: Target, job_id: str, number: int) -> bool:
    grace = target.app._parts.settings.stop_grace_seconds
    return sum(map(_print, logs.follow(target.db, job_id, number, grace))) > 0


def _print(text: str) -> bool:
    click.echo(readable(text), nl=False)
    return bool(text)
