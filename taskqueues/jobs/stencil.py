"""A short way from a signature to a job, for calls that differ only in their arguments.

Celery takes longer to route and build a message than PostgreSQL takes to store it. So the first
such call goes through Celery with markers for its id and arguments, and later ones fill in that
message. Wherever an app's own code could make the messages differ, every call goes through Celery.
"""

import json
import os
import uuid
from dataclasses import dataclass
from typing import Any

from celery import Signature, Task, signals
from celery.app.routes import MapRoute
from celery.utils.saferepr import saferepr

from taskqueues.jobs.backend import ResultBackend
from taskqueues.jobs.batch import Batch, gathering
from taskqueues.jobs.capture import digest_key, send_signature
from taskqueues.jobs.insert import NewJob
from taskqueues.jobs.payload import to_json

_ID, _ARGS, _KWARGS = (uuid.uuid4().hex for _ in range(3))
_NOT_FOR_STENCILS = ("link", "link_error", "chain", "chord", "task_id", "argsrepr", "kwargsrepr")
_PLAIN_REPR_BYTES = 400
_MOST_STENCILS = 512

_encode = json.JSONEncoder().encode


@dataclass(frozen=True)
class _Stencil:
    task: Any
    job: NewJob
    # What follows the arguments in the body.
    tail: str
    ignore_result: bool
    router: Any

    def fill(self, batch: Batch, signature: Any, key: object) -> Any:
        task, args, kwargs = self.task, signature["args"], signature["kwargs"]
        if task.typing:
            task.__header__(*args, **kwargs)
        limit = batch.outbox.settings.max_payload_bytes - len(self.tail)
        body = to_json([args, kwargs], "the arguments", limit)[:-1] + self.tail
        show = repr if len(body) < _PLAIN_REPR_BYTES else _shortened
        job_id = str(uuid.uuid4())
        envelope = (
            self.job.envelope.replace(_ID, job_id)
            .replace(f'"{_KWARGS}"', _encode(show(kwargs)))
            .replace(f'"{_ARGS}"', _encode(show(args)))
        )
        digest = digest_key(self.job.task, key)
        batch.jobs.append(
            self.job._replace(id=job_id, envelope=envelope, body=body, key_digest=digest)
        )
        result = task.app.AsyncResult(job_id, backend=task.backend)
        result.ignored = self.ignore_result
        return result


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
        router = task.app.amqp.router
        static_routes = all(isinstance(route, MapRoute) for route in router.routes)
        if not static_routes or not isinstance(task.backend, ResultBackend):
            return None
        scratch = Batch(self._batch.outbox, transactional=True)
        markers = {"task_id": _ID, "argsrepr": _ARGS, "kwargsrepr": _KWARGS}
        with gathering(scratch):
            result = send_signature(signature.replace(options={}), {**options, **markers})
        [job] = scratch.jobs
        tail = f",{json.dumps(json.loads(job.body)[2], separators=(',', ':'))}]"
        return _Stencil(task, job._replace(body=""), tail, result.ignored, router)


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


def _shortened(value: object) -> str:
    return str(saferepr(value, 1024))
