"""Converting a Celery signature to the gateway's JSON format for a call, and submitting it."""

import uuid
from collections.abc import Callable
from dataclasses import asdict
from datetime import datetime, timedelta

from celery import Celery, Signature
from celery.result import AsyncResult, result_from_tuple
from celery.utils.functional import maybe_list

from taskqueues.db.outage import retry_during_outage
from taskqueues.errors import GatewayUnavailable, TaskQueuesError
from taskqueues.model.attempts import Claim
from taskqueues.model.messages.payload import Decoded
from taskqueues.model.remote import attempt_name
from taskqueues.model.slices import check_slices
from taskqueues.model.tags import merge_tags
from taskqueues.producer.collect import refuse_if_transactional
from taskqueues.producer.destination import DESTINATION_OPTIONS, FALLBACK
from taskqueues.producer.options import HANDED_DOWN, NO_SENDERS_TAGS
from taskqueues.servers.client import Client, NotDelivered

# Options that Celery adds for its own use, which are dropped. All other options are sent, and the
# gateway rejects those that it does not know.
_CELERY_INTERNAL_OPTIONS = {
    *("add_to_parent", "connection", "producer", "publisher", "result_cls", "retry"),
    *("retry_policy", "route_name", "router", "shadow", "task_type", "transactional"),
}
# For how many seconds a submission is retried while the gateway is unavailable.
_RETRY_SECONDS = 10


def submit(
    client: Client, app: Celery, find_sender: Callable[[], Claim | None], signature: Signature
) -> AsyncResult:
    refuse_if_transactional("a call through the gateway")
    call = call_of(app, signature)
    # Give a single job an idempotency key, so that it can be resent safely if the response is lost.
    if "task" in call and not {"key", "idempotency_key"} & call.keys():
        call["idempotency_key"] = str(uuid.uuid4())

    claim = find_sender()
    path = f"attempts/{attempt_name(claim.id, claim.token)}/jobs" if claim else "jobs"

    def send() -> Decoded:
        try:
            answer: Decoded = client.call(path, call)
        except GatewayUnavailable as error:
            if "idempotency_key" in call or isinstance(error, NotDelivered):
                raise
            raise TaskQueuesError(f"{error}; the call may or may not have been stored") from None
        return answer

    answer = retry_during_outage(send, _RETRY_SECONDS)
    if not answer["is_visible"]:
        client.unseen.extend([answer["id"], *answer["members"]])
    return result_from_tuple(answer["results"], app)


def call_of(app: Celery, signature: Signature) -> Decoded:
    signature = app.signature(signature) if type(signature) is dict else signature
    kind, options = signature.get("subtask_type"), _options_of(app, signature)
    if kind not in ("chain", "group", "chord"):
        fields = {
            "args": signature.args,
            "kwargs": signature.kwargs,
            "immutable": signature.immutable,
        }
        return {"task": signature.task, **fields, **options}
    tasks = signature.tasks
    members = [call_of(app, each) for each in getattr(tasks, "tasks", tasks)]
    # As in Celery, a canvas's own arguments go to the tasks that run first.
    for member in members[:1] if kind == "chain" else members:
        _add_arguments(member, signature.args, signature.kwargs.get("kwargs") or {})
    body = {"body": call_of(app, signature.body)} if kind == "chord" else {}
    return {kind: members, **body, **options}


def _add_arguments(call: Decoded, args: tuple[object, ...], kwargs: Decoded) -> None:
    if "task" in call and not call["immutable"]:
        call["args"], call["kwargs"] = [*args, *call["args"]], call["kwargs"] | kwargs
    for first in [*call.get("chain", ())[:1], *call.get("group", ()), *call.get("chord", ())]:
        _add_arguments(first, args, kwargs)


def _options_of(app: Celery, signature: Signature) -> Decoded:
    task, options = app.tasks.get(signature.task), dict(signature.options)
    options.pop(NO_SENDERS_TAGS, None)
    options["tags"] = merge_tags(options.pop(HANDED_DOWN["tags"], None), options.get("tags"))
    for name, carrier in HANDED_DOWN.items():
        handed_down = options.pop(carrier, None)
        options[name] = handed_down if options.get(name) is None else options[name]
    fallback = options.pop(FALLBACK, None) or {}
    if not any(options.get(name) for name in DESTINATION_OPTIONS):
        options |= fallback
    # Celery copies the task's own settings into the options. Leave those out, because the gateway's
    # app has the task too. The destination and the resources are always sent.
    return {
        name: _plain(app, name, value)
        for name, value in options.items()
        if name not in _CELERY_INTERNAL_OPTIONS and value is not None
        if name in (*DESTINATION_OPTIONS, "resources") or value != getattr(task, name, None)
    }


def _plain(app: Celery, name: str, value: object) -> object:
    if name in ("link", "link_error"):
        return [call_of(app, each) for each in maybe_list(value)]
    if name == "slices":
        # A slice's dimensions keep their None, which drops one of the task's.
        return [
            {k: v if k == "dimensions" else _plain(app, k, v) for k, v in asdict(each).items()}
            for each in check_slices(value)
        ]
    if isinstance(value, dict):
        return {k: _plain(app, "", v) for k, v in value.items() if v is not None}
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, datetime):
        return value.isoformat()
    return str(value) if isinstance(value, uuid.UUID) else value
