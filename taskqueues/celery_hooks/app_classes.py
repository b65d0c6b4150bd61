"""Changes to the Celery app: its defaults, its `revoke`, and the fields of `self.request`."""

import os
import sys
from typing import Any, TypeVar, cast

from celery import concurrency
from celery.app.control import Control
from celery.app.task import Context
from celery.app.utils import Settings
from celery.utils.functional import maybe_list
from celery.utils.imports import symbol_by_name

from taskqueues.celery_hooks.patches import streams
from taskqueues.celery_hooks.results.chords import is_failing_a_chord
from taskqueues.running.run import current_run
from taskqueues.servers.interface import servers_of

_DEFAULTS = {
    "broker_channel_error_retry": True,
    "broker_connection_max_retries": None,
    "broker_connection_retry_on_startup": True,
    "result_backend": "taskqueues.celery_hooks.results.backend:ResultBackend",
    # None means that neither the app nor the command line has set it, so `JobsStep` decides.
    "worker_disable_prefetch": None,
    "worker_prefetch_multiplier": 1,
    # Celery kills a new pool process after 4 seconds, which is too soon for one that loads a model.
    "worker_proc_alive_timeout": 300,
}

T = TypeVar("T")


class OutboxControl(Control):  # type: ignore[misc]
    def broadcast(self, command: str, arguments: Any = None, *rest: Any, **options: Any) -> Any:
        """Record a `revoke` in the jobs' rows too: workers can miss a broadcast, or forget it."""
        if command == "revoke":
            if is_failing_a_chord.get():
                return None
            ids, terminate = list(maybe_list(arguments["task_id"])), arguments.get("terminate")
            recorded = servers_of(self.app).revoke(ids, terminate=bool(terminate))
            arguments = {**arguments, "taskqueues_recorded": recorded}
        elif command == "revoke_by_stamped_headers":
            stamps = arguments["headers"]
            if isinstance(stamps, list):  # as from the command line
                stamps = dict(each.split("=", 1) for each in stamps)
            servers = servers_of(self.app)
            ids = servers.stamped_with({k: list(maybe_list(v) or ()) for k, v in stamps.items()})
            servers.revoke(ids, terminate=bool(arguments.get("terminate")))
        return super().broadcast(command, arguments, *rest, **options)


def replace_defaults(conf: Settings) -> None:
    """Replace some of Celery's default settings. Whatever the user configures still wins."""
    # The last map holds Celery's defaults. `add_defaults` would not do, since its values would
    # override those from `config_from_object`.
    conf.maps[-1].update(_DEFAULTS)
    if url := os.environ.get("TASKQUEUES_BROKER_URL", "").strip():
        conf.maps[-1]["broker_url"] = url


def mixed(ours: type[T], theirs: str | type) -> type[T]:
    """Return a class that inherits from both, so that a user's own subclass keeps working.

    `theirs` is a class or its import path. If one already inherits from the other, it is returned.
    """
    base = symbol_by_name(theirs)
    if issubclass(base, ours):
        return cast(type[T], base)
    return ours if issubclass(ours, base) else type(ours.__name__, (ours, base), {})


def install() -> None:
    """Add `self.request.tags` and `self.request.devices` to every task.

    Celery treats any unknown field of a request as a header, and copies it into retries. So these
    two are not stored in the request, but looked up in the current run when they are read.
    """
    Context.__getattr__ = _from_the_run
    streams.make_like_files()
    _offer_the_asyncio_pool()


def _offer_the_asyncio_pool() -> None:
    concurrency.ALIASES["asyncio"] = "taskqueues.worker.asyncio_pool.pool:AsyncioPool"
    # The `celery` command has listed the pools before it imported the app.
    if command := sys.modules.get("celery.bin.worker"):
        command.WORKERS_POOL.choices = concurrency.get_available_pool_names()


def _from_the_run(_request: Context, name: str) -> object:
    if name not in ("tags", "devices"):
        raise AttributeError(f"a request has no attribute {name!r}")
    if not (run := current_run()):
        return {}
    if name == "devices":
        return dict(run.devices)
    return dict(run.claim.tags or {}) if run.claim else {}
