"""From a call to a job: remove our options, let Celery build its message, and store that.

Every `.delay()`, `enqueue`, retry and next step of a canvas comes through `Producer.send`.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from celery import Celery, Signature, Task, signals
from celery.exceptions import QueueNotFound
from celery.result import AsyncResult

from taskqueues.db.engine import Database
from taskqueues.errors import TaskQueuesError
from taskqueues.model.attempts import Claim
from taskqueues.model.ids import new_id
from taskqueues.model.messages.envelope import message_of, shorten
from taskqueues.model.messages.payload import Decoded, PayloadError, to_json
from taskqueues.model.records import HIDDEN, HIDES_VALUES, SENT_EVENT, NewJob, Route
from taskqueues.model.text import check_name, first_line, show
from taskqueues.producer.collect import (
    Collector,
    Outbox,
    recount_chords_later,
    refuse_if_transactional,
    sending,
)
from taskqueues.producer.destination import (
    celerys_route,
    check_plain_task,
    destination_in,
    find_task,
    names_queue,
    take_route,
)
from taskqueues.producer.keys import KEYS, OnlyMerging, refuse_keys, take_keys
from taskqueues.producer.options import (
    HANDED_DOWN,
    NO_SENDERS_TAGS,
    deadline_of,
    lane_priority,
    take_tags,
    take_times,
    take_transactional,
    warn_of_mistakes,
)
from taskqueues.producer.other_packages import check_tenants_task
from taskqueues.settings import Settings

# A private option that names a system task to enqueue when the job ends. `store.system.on_end`
# builds its value.
ON_END = "taskqueues_on_end"
# A private attribute of the tasks that beat sends: a function that makes a call's key from its
# arguments. The key cannot go in the beat entry, since django-celery-beat drops unknown options.
KEY_FOR = "taskqueues_key_for"
# A call with one of these options gets no key from `KEY_FOR`. Either it has its own key, or
# something waits for that particular job, which must then not be merged into another.
_NOT_MERGED = (*KEYS, "task_id", "chain", "chord", "group_id", "link", "link_error")

_REPRS = ("argsrepr", "kwargsrepr")
# Options that are not stored: those about how to publish, which the relay decides, and the two
# reprs, which are already headers. Every other option becomes a message property.
_PUBLISHING_OPTIONS = frozenset(
    {
        *("confirm_timeout", "declare", "delivery_mode", "event_dispatcher", "exchange"),
        *("exchange_type", "expiration", "headers", "immediate", "mandatory", "queue", "retry"),
        *("retry_policy", "routing_key", "serializer", "timeout", "argsrepr", "kwargsrepr"),
    }
)


class Message(NamedTuple):
    """The message that Celery would have published, and the call's options after routing."""

    headers: Decoded
    properties: Decoded
    body: tuple[object, object, Decoded]
    options: Decoded


class Messages(Protocol):
    """What the producer needs from Celery. `celery_hooks/messages.py` implements it."""

    def build(self, name: str, options: Decoded) -> tuple[Message, AsyncResult]:
        """Route the call and build its message, but do not publish it."""

    def publish(self, name: str, options: Decoded) -> AsyncResult:
        """Send the call as plain Celery does."""

    def is_predictable(self, task: Task) -> bool:
        """Say whether the task's messages are built by Celery alone, with no custom code."""

    def check_arguments(self, task: Task, args: tuple[object, ...], kwargs: Decoded) -> None:
        """Raise the TypeError that `apply_async` would."""


class RunningJob(Protocol):
    """The job whose task is sending. A call sent with the job's id retries or replaces it."""

    successor: NewJob | None
    follow_ups: Collector

    @property
    def claim(self) -> Claim | None: ...

    @property
    def claims(self) -> Sequence[Claim]: ...


class Producer:
    def __init__(
        self, app: Celery, messages: Messages, outbox: Outbox, db: Database, settings: Settings
    ) -> None:
        self.app = app
        self.messages = messages
        self.outbox = outbox
        self.db = db
        self.settings = settings
        # Set if this process uses the gateway. Calls are then submitted to the gateway, which
        # builds the jobs.
        self.submit: Callable[[Signature], AsyncResult] | None = None

    def send(self, name: str, options: Decoded, running: RunningJob | None) -> AsyncResult:
        task, job_id = find_task(self.app, check_name(name, "the task's name")), options["task_id"]
        parent = running.claim if running else None
        retried = parent if parent and parent.id == job_id else None
        if self.submit and not (retried and running and not running.successor):
            args, kwargs = options.pop("args"), options.pop("kwargs")
            # If a task calls `retry(throw=False)` again, that retry becomes a new job. It keeps
            # only its delay, and none of the running job's options.
            given = {k: options[k] for k in ("countdown", "eta")} if retried else options
            return self.submit(Signature(name, args, kwargs, given, app=self.app))
        transactional = take_transactional(task, options)
        if not retried and not getattr(task, "outbox", True):
            check_plain_task(task, options)
            refuse_if_transactional(f"{name!r} has outbox=False, so it")
            recount_chords_later()
            for carrier in (*HANDED_DOWN.values(), NO_SENDERS_TAGS):
                options.pop(carrier, None)
            return self.messages.publish(name, options)

        warn_of_mistakes(name, options)
        check_tenants_task(task, options)
        if is_extra_retry := bool(retried and running and running.successor):
            # A task can call `retry(throw=False)` several times. Only the first retry keeps the
            # job's id and its place in the workflow. Each later one becomes a separate job.
            options.update(dict.fromkeys(("task_id", "chain", "chord", "group_id", "group_index")))
            job_id = None
        if (key_for := getattr(task, KEY_FOR, None)) and not any(map(options.get, _NOT_MERGED)):
            options["key"] = OnlyMerging(key_for(*options["args"] or (), **options["kwargs"] or {}))
        options["task_id"] = new_id() if job_id is None else check_name(job_id, "task_id")
        route = take_route(self.app, name, options, retried)
        if retried and options.get("idempotency_key") is not None:
            raise TaskQueuesError(
                "a retry or a replacement is the same job, and cannot take an idempotency_key="
            )
        if options.get("chord") and not retried:  # a chord's member, as from `add_to_chord`
            refuse_keys(options)
        keys, on_end = take_keys(name, options), options.pop(ON_END, None)
        tags, weight = take_tags(options, running.claims if running else ())
        times = take_times(task, options)
        own = options.pop("deadline", None)
        deadline = deadline_of(getattr(task, "deadline", None) if own is None else own)
        # When a plain Celery message retries, commit the retry on its own. Celery raises `Retry`
        # next, which would roll back Django's transaction, and the new job with it.
        apart = not transactional or (not retried and self._is_running(job_id))
        with sending(self.outbox, apart=apart) as collector:
            follows = running and collector.writes is running.follow_ups.writes
            _note_hidden_arguments(options, parent if follows or retried else None, retried)
            # A retry may exceed the usual size limit: a chord's body, whose argument is all its
            # members' results, can already be over it.
            max_bytes = max(collector.max_bytes or 0, 2 * retried.bytes if retried else 0)
            message, result = self.messages.build(name, options)
            route = route or celerys_route(self.app, message.options, names_queue(task, options))
            job = self._job_of(name, message, route, max_bytes)._replace(
                tags=tags,
                weight=weight,
                on_end=on_end,
                **keys._asdict(),
                **times._asdict(),
                **deadline._asdict(),
            )
            if running and is_extra_retry:
                running.follow_ups.writes.jobs.append(job)
            elif running and retried:
                running.successor = job
            else:
                collector.writes.jobs.append(job)
        result.id = collector.twins.get(result.id, result.id)
        return result

    def encode_body(
        self, name: str, args: object, kwargs: object, embedded: Decoded, max_bytes: int = 0
    ) -> str:
        limit = max(self.settings.max_payload_bytes, max_bytes)
        return to_json([args, kwargs, embedded], f"the arguments of {name!r}", limit)

    def _is_running(self, task_id: object) -> bool:
        task = task_id and self.app.current_worker_task
        return bool(task and task.request.id == task_id)

    def _job_of(self, name: str, message: Message, route: Route, max_bytes: int) -> NewJob:
        options = message.options
        if options.get("serializer") not in (None, "json"):
            raise PayloadError(
                f"{name!r} asks for the serializer {show(options['serializer'])}; "
                "jobs are JSON only, so use that, or declare the task with outbox=False"
            )
        if destination_in(options):
            raise TaskQueuesError(
                f"task_routes gives {name!r} dimensions or slices; "
                "give them to the task or the call"
            )
        headers = _without_none(message.headers) | (options.get("headers") or {})
        properties = message.properties
        properties.update((k, v) for k, v in options.items() if k not in _PUBLISHING_OPTIONS)
        if self.app.conf.task_send_sent_event:
            properties[SENT_EVENT] = True
        priority = lane_priority(properties.get("priority"))

        # Tracing libraries add their headers here, while the caller's span is current.
        where = {"sender": name, "body": message.body, "exchange": "", "routing_key": route.queue}
        signals.before_task_publish.send(
            **where, headers=headers, properties=properties, declare=[], retry_policy={}
        )
        args, kwargs, embedded = message.body
        body = self.encode_body(name, args, kwargs, _without_none(embedded), max_bytes)
        envelope = to_json(
            shorten(headers["id"], name, body, headers, properties),
            f"the headers and options of {name!r}",
            max(self.settings.max_payload_bytes, 2**16),
        )
        signals.after_task_publish.send(**where, headers=headers)
        return NewJob(headers["id"], name, envelope, body, route.queue, route.plan, priority)


def _note_hidden_arguments(options: Decoded, before: Claim | None, retried: Claim | None) -> None:
    """Hide the arguments of a hidden job's retry, replacement, next step and callbacks too."""
    if before and HIDES_VALUES in before.envelope:
        # Celery's `retry` would drop the reprs.
        reprs = message_of(retried.payload)[0] if retried else dict.fromkeys(_REPRS, HIDDEN)
        options.update((k, reprs.get(k)) for k in _REPRS if options.get(k) is None)
    if options.get("argsrepr") is not None or options.get("kwargsrepr") is not None:
        options[HIDES_VALUES] = True


def find_producer(app: Celery) -> Producer | None:
    """Return the app's producer, or None for a plain Celery app."""
    producer: Producer | None = getattr(app, "_producer", None)
    return producer


def producer_of(app: Celery) -> Producer:
    if producer := find_producer(app):
        return producer
    raise TaskQueuesError(f"{app!r} is a plain Celery app; make it with taskqueues.App")


def send_signature(signature: Signature, options: Decoded) -> AsyncResult:
    """Call `apply_async` on the signature. The jobs go into the current collector."""
    if producer_of(signature.app).app.conf.task_always_eager:
        raise TaskQueuesError(
            "task_always_eager would run the job before its transaction has committed; "
            "turn it off, and use taskqueues.testing to run jobs in tests"
        )
    with converting_celery_errors(signature.task):
        return signature.apply_async(**_without_none(options))


@contextmanager
def converting_celery_errors(name: str) -> Iterator[None]:
    """Convert the errors with which Celery rejects a bad call into `TaskQueuesError`."""
    try:
        yield
    except (TypeError, ValueError, RecursionError, QueueNotFound) as error:
        raise TaskQueuesError(f"{name!r} was refused: {first_line(error)}") from error


def _without_none(values: Decoded) -> Decoded:
    return {name: value for name, value in values.items() if value is not None}
