"""Sending many signatures at once, of which most differ only in their arguments.

Celery takes longer to build a message than PostgreSQL takes to store it. So within one call of
`enqueue_many`, only the first signature with a given task and options goes through Celery. For the
others we copy its job, and put in their own id, arguments, key and tags. We copy only if no custom
code (a router, a signal receiver, an override) takes part in building the message, since such code
could make it differ in other ways.
"""

import json
import marshal
from collections.abc import Iterable
from typing import NamedTuple

from celery import Signature, Task
from celery.result import AsyncResult
from celery.utils.saferepr import saferepr

from taskqueues.model.ids import new_id
from taskqueues.model.messages.envelope import is_short_and_plain
from taskqueues.model.messages.payload import Decoded
from taskqueues.model.records import NewJob
from taskqueues.model.tags import check_tags
from taskqueues.producer.collect import Collector, collecting
from taskqueues.producer.keys import KEYS, take_keys
from taskqueues.producer.send import Producer, converting_celery_errors, send_signature

_REPRS = ("argsrepr", "kwargsrepr")
_SET_ON_EACH_COPY = (*KEYS, "tags")
_PREVENT_COPYING = {"link", "link_error", "chain", "chord", "task_id", "result_cls", *_REPRS}
# Celery's default limits for `argsrepr` and `kwargsrepr`. With these, Celery's repr of a few scalar
# arguments is the same as Python's `repr`.
_REPR_LENGTH, _REPR_LEVELS = 1024, 3
_SCALARS = (int, float, bool, type(None))


class _Original(NamedTuple):
    task: Task
    # The job to copy. `argsrepr` and `kwargsrepr` have been removed from its envelope.
    job: NewJob
    ignore_result: bool


class Copier:
    def __init__(self, producer: Producer, collector: Collector, options: Decoded) -> None:
        self._producer = producer
        self._collector = collector
        self._options = {name: value for name, value in options.items() if value is not None}
        self._originals: dict[tuple[str, bytes], _Original | None] = {}

    def send(self, signature: Signature) -> AsyncResult:
        template_key = self._template_key(signature)
        if template_key and (original := self._originals.get(template_key)):
            return self._copy(original, signature)
        with collecting(self._collector):
            result = send_signature(signature, self._options)
        if template_key and template_key not in self._originals:
            self._originals[template_key] = self._as_original(signature, result)
        return result

    def _template_key(self, signature: Signature) -> tuple[str, bytes] | None:
        """Return a key shared by the signatures that differ only in arguments, key and tag values.

        Return None for a signature that cannot be copied.
        """
        plain = type(signature["args"]) is tuple and type(signature["kwargs"]) is dict
        if type(signature) is not Signature or not plain or signature.app is not self._producer.app:
            return None
        options = {
            name: value
            for name, value in signature["options"].items()
            if name not in _SET_ON_EACH_COPY
        }
        if not isinstance(tags := signature["options"].get("tags"), dict | None):
            return None
        # Signatures that set and drop the same tags also inherit the same ones.
        names = tags and [(name, value is None) for name, value in tags.items()]
        try:
            # Use `marshal`, because JSON would not tell (1,) from [1].
            return signature["task"], marshal.dumps([options, names], 2)
        except ValueError:  # an option's value is not of a built-in type
            return None

    def _as_original(self, signature: Signature, result: AsyncResult) -> _Original | None:
        app, options = self._producer.app, {**signature["options"], **self._options}
        task = app.tasks.get(signature["task"])
        given = {name for name, value in options.items() if value is not None}
        limits = (
            app.amqp.argsrepr_maxsize,
            app.amqp.kwargsrepr_maxsize,
            app.conf.get("task_repr_maxlevels", _REPR_LEVELS),  # new in Celery 5.7
        )
        if (
            task is None
            or task is not signature.type
            or given.union(options.get("headers") or ()) & _PREVENT_COPYING
            or limits != (_REPR_LENGTH, _REPR_LENGTH, _REPR_LEVELS)
            or not self._producer.messages.is_predictable(task)
        ):
            return None
        job = self._collector.writes.jobs[-1]
        if job.weight and "tags" in given and "weight" not in given:
            return None  # an inherited weight depends on the values of the tags
        return _Original(task, job._replace(envelope=_with_reprs(job.envelope, {})), result.ignored)

    def _copy(self, original: _Original, signature: Signature) -> AsyncResult:
        job, args, kwargs = original.job, signature["args"], signature["kwargs"]
        with converting_celery_errors(job.task):
            self._producer.messages.check_arguments(original.task, args, kwargs)
        keys = take_keys(job.task, signature["options"] | self._options)
        body, envelope = self._producer.encode_body(job.task, args, kwargs, {}), job.envelope
        if not (is_short_and_plain(body) and _are_simple((*args, *kwargs, *kwargs.values()))):
            shown = (saferepr(each, _REPR_LENGTH, _REPR_LEVELS) for each in (args, kwargs))
            envelope = _with_reprs(envelope, dict(zip(_REPRS, shown, strict=True)))
        job = job._replace(id=new_id(), envelope=envelope, body=body, **keys._asdict())
        if (tags := signature["options"].get("tags")) is not None and "tags" not in self._options:
            job = job._replace(tags=(job.tags or {}) | check_tags(tags) or None)
        self._collector.writes.jobs.append(job)
        result = original.task.AsyncResult(job.id)
        result.ignored = original.ignore_result
        return result


def _are_simple(values: Iterable[object]) -> bool:
    return all(
        type(value) in _SCALARS or (type(value) is str and repr(value) == f"'{value}'")
        for value in values
    )


def _with_reprs(envelope: str, reprs: dict[str, str]) -> str:
    parts = json.loads(envelope)
    parts["headers"] = {k: v for k, v in parts["headers"].items() if k not in _REPRS} | reprs
    return json.dumps(parts, separators=(",", ":"))
