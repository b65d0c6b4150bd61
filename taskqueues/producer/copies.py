"""A short way from a signature to a job, for calls that differ only in their arguments.

Celery takes longer to route and build a message than PostgreSQL takes to store it. So the first
such call goes through Celery, and later ones put their own id and arguments into a copy of its job.
Wherever an app's own code could make the messages differ, every call goes through Celery.
"""

import json
import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from celery import Signature, Task, signals
from celery.app.routes import MapRoute
from celery.result import AsyncResult
from celery.utils.saferepr import saferepr
from vine import promise

from taskqueues.celery_hooks.backend import ResultBackend
from taskqueues.messages.envelope import shows_itself
from taskqueues.messages.payload import to_json
from taskqueues.producer.collect import Batch, gathering
from taskqueues.producer.send import digest_key, send_signature
from taskqueues.store.add import NewJob
from taskqueues.store.ids import new_id

_NOT_FOR_STENCILS = ("link", "link_error", "chain", "chord", "task_id", "argsrepr", "kwargsrepr")
_REPR_LENGTH = 1024
_MOST_STENCILS = 512

# Not kombu's encoder: options that are more than plain JSON must fail here, and get no stencil.
_encode = json.JSONEncoder(separators=(",", ":")).encode


class JobResult(AsyncResult):  # type: ignore[misc]
    """Makes its promise on first use, since that costs more than all the rest of a job."""

    @classmethod
    def of(cls, job_id: str, task: Any, ignored: bool) -> Any:
        result = cls.__new__(cls)
        result.id, result.app, result.backend = job_id, task.app, task.backend
        result.parent, result._cache, result._ignored = None, None, ignored
        return result

    @cached_property
    def on_ready(self) -> Any:
        return promise(self._on_fulfilled, weak=True)


@dataclass(frozen=True)
class _Stencil:
    task: Any
    job: NewJob
    ignore_result: bool
    router: Any

    def fill(self, batch: Batch, signature: Any, key: object) -> Any:
        task, args, kwargs = self.task, signature["args"], signature["kwargs"]
        if task.typing:
            task.__header__(*args, **kwargs)
        body = to_json([args, kwargs, {}], "the arguments", batch.outbox.settings.max_payload_bytes)
        envelope = self.job.envelope if shows_itself(body) else self._showing(args, kwargs)
        job = NewJob(  # by position, which is faster than `_replace`
            new_id(), self.job.task, envelope, body, digest_key(task.name, key), *self.job[5:]
        )
        batch.jobs.append(job)
        return JobResult.of(job.id, task, self.ignore_result)

    def _showing(self, args: Any, kwargs: Any) -> str:
        envelope = json.loads(self.job.envelope)
        envelope["headers"].update(
            argsrepr=saferepr(args, _REPR_LENGTH), kwargsrepr=saferepr(kwargs, _REPR_LENGTH)
        )
        return _encode(envelope)


class Sender:
    """Sends signatures into one batch, all with the same options."""

    def __init__(self, batch: Batch, options: dict[str, Any]) -> None:
        self._batch = batch
        self._options = {name: value for name, value in options.items() if value is not None}
        self._bare: dict[str, _Stencil | None] = {}

    def send(self, signature: Any) -> Any:
        if type(signature) is Signature:
            options = {**signature["options"], **self._options}
            key = options.pop("key", None)
            if signature["options"]:
                stencil = self._stencil(signature, options)
            elif (stencil := self._bare.get(signature["task"])) is None:
                stencil = self._bare[signature["task"]] = self._stencil(signature, options)
            try:
                if stencil:
                    return stencil.fill(self._batch, signature, key)
            except Exception:  # noqa: BLE001 - the long way says what is wrong
                pass
        with gathering(self._batch):
            return send_signature(signature, self._options)

    def _stencil(self, signature: Any, options: dict[str, Any]) -> _Stencil | None:
        outbox, app = self._batch.outbox, signature.app
        task: Any = app.tasks.get(signature["task"]) if app.finalized else None
        if not _is_ordinary(app, task) or any(name in options for name in _NOT_FOR_STENCILS):
            return None
        try:
            name = os.getpid(), task.name, _encode(options)
        except (TypeError, ValueError, RecursionError):
            return None
        stencil: _Stencil | None = outbox.stencils.get(name)
        if stencil is None or stencil.router is not app.amqp.router:
            if len(outbox.stencils) >= _MOST_STENCILS:
                outbox.stencils.clear()
            stencil = outbox.stencils[name] = self._cut(task, signature, options)
        return stencil

    def _cut(self, task: Any, signature: Any, options: dict[str, Any]) -> _Stencil | None:
        amqp = task.app.amqp
        if not (
            all(isinstance(route, MapRoute) for route in amqp.router.routes)
            and isinstance(task.backend, ResultBackend)
            and amqp.argsrepr_maxsize == amqp.kwargsrepr_maxsize == _REPR_LENGTH
        ):
            return None
        scratch = Batch(self._batch.outbox, transactional=True)
        with gathering(scratch):
            result = send_signature(signature.replace(options={}), options)
        [job] = scratch.jobs
        envelope = json.loads(job.envelope)
        for name in ("argsrepr", "kwargsrepr"):
            envelope["headers"].pop(name, None)
        job = job._replace(envelope=_encode(envelope), body="")
        return _Stencil(task, job, result.ignored, amqp.router)


def _is_ordinary(app: Any, task: Any) -> bool:
    return bool(
        task is not None
        and getattr(task.apply_async, "__func__", None) is Task.apply_async
        and type(task).shadow_name is Task.shadow_name
        and getattr(type(app).send_task, "__module__", None) == "taskqueues.app"
        and hasattr(task, "__header__")
        and task._dump_pydantic_arguments is None
        and not signals.before_task_publish.receivers
        and not signals.after_task_publish.receivers
        and app.current_worker_task is None  # it would be the job's parent
        and not app.conf.task_always_eager
    )
