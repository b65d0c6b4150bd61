"""Reading how a run ended from what Celery's tracer returned."""

import logging
from typing import Any

from celery import states
from sqlalchemy.exc import SQLAlchemyError

from taskqueues._text import storable
from taskqueues.store.records import JobState
from taskqueues.store.results import Stored, encode_error
from taskqueues.worker.run import Run
from taskqueues.worker.settle import Outcome

logger = logging.getLogger(__name__)

_MAX_ERROR_LENGTH = 20_000


def outcome_of(run: Run, state: str, traced: Any) -> Outcome:
    """Return what to record, and leave in the run only what is to commit with it."""
    stored = run.stored
    if state == states.IGNORED:  # the task was replaced, or has stored a state of its own choice
        if stored is None or stored.status not in states.READY_STATES:
            stored = Stored(states.IGNORED)
        failed = stored.status == states.FAILURE
        return Outcome(JobState.FAILED if failed else JobState.SUCCEEDED, stored)

    if stored is not None and stored.status != state:
        stored = None
    if state == states.SUCCESS:
        return Outcome(JobState.SUCCEEDED, stored or Stored(state))

    if state == states.FAILURE:
        run.successor = None
    try:
        if state == states.FAILURE and run.undone:
            run.session.prepare()
        else:
            run.session.close()
    except SQLAlchemyError:
        logger.exception("What the failed job's errbacks wrote cannot be committed")
        run.session.close()
    traceback = traced.retval.traceback
    stored = stored or encode_error(state, traced.info.retval, traceback)
    return Outcome(JobState.FAILED, stored, storable(_shortened(traceback)))


def _shortened(traceback: str) -> str:
    if len(traceback) <= _MAX_ERROR_LENGTH:
        return traceback
    half = _MAX_ERROR_LENGTH // 2
    return f"{traceback[:half]}\n[…]\n{traceback[-half:]}"
