"""The remote control commands that the library adds to a worker, and those that it overrides."""

from functools import partial

import celery
from celery import states
from celery.app.utils import filter_hidden_settings
from celery.backends.base import Backend
from celery.utils.collections import AttributeDict
from celery.utils.functional import maybe_list
from celery.worker import control
from celery.worker import state as worker_state
from celery.worker.control import control_command, inspect_command
from kombu.utils.url import maybe_sanitize_url

from taskqueues.broker.broadcasts import CHECK_LEASES, LISTS_BUSY, QUEUE_ADDED
from taskqueues.matching.routes import is_routed
from taskqueues.model.detours import is_detour
from taskqueues.model.messages.payload import Decoded
from taskqueues.worker.bot.poller import Poller
from taskqueues.worker.main.cuts import describe_running
from taskqueues.worker.main.process import MainProcess


def _main(state: AttributeDict) -> MainProcess | None:
    """Return the worker's `MainProcess`, or None if its app is a plain Celery app.

    Celery registers commands globally, so such a worker may be asked to run these too.
    """
    return getattr(state.consumer.controller, "taskqueues", None)


def _poller(state: AttributeDict) -> Poller | None:
    return main.poller if (main := _main(state)) else None


def _check_leases(state: AttributeDict, job_ids: list[str]) -> None:
    """These jobs have been ended. If one runs here, renew the leases now, to find out how."""
    main, ids = _main(state), set(job_ids)
    if main and any(each.has_any(ids) for each in main.supervisor.assignments()):
        main.heartbeat.beat_soon()


def _queue_added(state: AttributeDict, flats: list[list[str]]) -> None:
    if poller := _poller(state):
        poller.on_queue_added(flats)


def _lists_busy(state: AttributeDict, names: list[str]) -> None:
    if not (main := _main(state)):
        return
    if main.poller:
        main.poller.note_busy([name for name in names if not is_detour(name)])
    if state.consumer.intake.detours.refresh(filter(is_detour, names)):
        main.fetch_anew()


def _revoke(
    state: AttributeDict,
    task_id: str | list[str],
    terminate: bool = False,
    signal: str | None = None,
    taskqueues_recorded: list[str] | None = None,
    **options: object,
) -> object:
    """Revoke task by task id (or list of ids)."""
    if not (main := _main(state)):
        return control.revoke(state, task_id, terminate, signal, **options)
    ids = list(maybe_list(task_id) or ())
    if taskqueues_recorded is None:  # a plain Celery app sent it, and has not cancelled the jobs
        main.background_calls.add(partial(main.servers.revoke, ids, terminate=bool(terminate)))
    # The sender has already cancelled the `recorded` jobs in the database, and an operator may have
    # retried them since. So Celery must not store them as revoked, or terminate them. Only add them
    # to its list, for `inspect revoked`. With `terminate`, the heartbeat checks the jobs' rows, and
    # stops the runs that were really cancelled.
    recorded = set(taskqueues_recorded or ())
    worker_state.revoked.update(recorded)
    for request in list(main.handed_over.values()):
        if terminate and request.assignment and request.assignment.has_any(set(ids)):
            request.stop_with(signal)
    if terminate and any(each.has_any(set(ids)) for each in main.supervisor.assignments()):
        main.background_calls.add(main.heartbeat.beat_soon)
    if others := [each for each in ids if each not in recorded]:
        if celery.VERSION < (5, 7):
            idle = set(others) - {each.id for each in worker_state.active_requests}
            main.background_calls.add(partial(_store_as_revoked, state.app.backend, idle))
        return control.revoke(state, others, terminate, signal, **options)
    return control.ok(f"tasks {recorded} flagged as revoked")


def _store_as_revoked(backend: Backend, ids: set[str]) -> None:
    """Store REVOKED for the ids that are still pending, as Celery itself does from 5.7 on.

    That also stops a job which has not been sent yet, such as a callback.
    """
    for task_id in ids:
        if backend.get_state(task_id) == states.PENDING:
            backend.mark_as_revoked(task_id, reason="revoked")


def _cancel_consumer(state: AttributeDict, queue: str, **options: object) -> object:
    """Tell worker(s) to stop consuming from task queue by name."""
    if _poller(state) and is_routed(queue):
        return {
            "error": "a bot takes every queue that it matches, so its next poll would undo this; "
            "use `taskqueues bots quarantine`, or change its dimensions"
        }
    return control.cancel_consumer(state, queue, **options)


def _active(state: AttributeDict, safe: bool = False, **options: object) -> list[Decoded]:
    """List of tasks currently being executed."""
    found: list[Decoded] = control.active(state, safe, **options)
    if main := _main(state):
        found += filter(None, (describe_running(main, x.slot, safe) for x in main.without_request))
    return found


def _query_task(state: AttributeDict, ids: str | list[str], **options: object) -> object:
    """Query for task information by id."""
    wanted = list(maybe_list(ids) or ())
    # Celery files a turn under the id of its first job, and it may be running another by now.
    found = control.query_task(state, wanted, **options)
    running = _active(state)
    return {key: each for key, each in found.items() if each[1]["id"] == key} | {
        info["id"]: ("active", info) for info in running if info["id"] in wanted
    }


def _stats(state: AttributeDict, **options: object) -> Decoded:
    """Request worker statistics/information."""
    stats: Decoded = control.stats(state, **options)
    # Celery would show the passwords in a socket's URL and in Sentinel's options.
    if isinstance(broker := stats.get("broker"), dict):
        broker["hostname"] = maybe_sanitize_url(broker.get("hostname"))
        broker["transport_options"] = filter_hidden_settings(broker.get("transport_options") or {})
    return stats


def install() -> None:
    inspect_command(name="stats")(_stats)
    control_command(name=CHECK_LEASES, visible=False)(_check_leases)
    control_command(name=QUEUE_ADDED, visible=False)(_queue_added)
    control_command(name=LISTS_BUSY, visible=False)(_lists_busy)
    ids = "[id1 [id2 [... [idN]]]]"
    control_command(name="revoke", variadic="task_id", signature=ids)(_revoke)
    inspect_command(name="active", alias="dump_active")(_active)
    inspect_command(name="query_task", variadic="ids", signature=ids)(_query_task)
    queue = [("queue", str)]
    control_command(name="cancel_consumer", args=queue, signature="<queue>")(_cancel_consumer)
