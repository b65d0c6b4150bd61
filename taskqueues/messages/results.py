"""Celery's result records, to and from what the store keeps."""

import json
from collections.abc import Mapping

from celery import states
from celery.utils.serialization import ensure_serializable
from kombu.utils.json import dumps, loads

from taskqueues.messages.payload import Decoded, to_json
from taskqueues.store.records import Result
from taskqueues.store.results import of_exception


def encode(record: Mapping[str, object]) -> Result:
    return Result(str(record["status"]), to_json(record, "the result"))


def encode_error(status: str, error: BaseException, traceback: str | None = None) -> Result:
    kind, args = type(error), json.loads(dumps(ensure_serializable(error.args, dumps)))
    return of_exception(status, kind.__module__, kind.__qualname__, args, traceback)


def decode(result_id: str, result: Result) -> Decoded:
    status = states.PENDING if result.status == states.IGNORED else result.status
    record = loads(result.record) if result.record else {}
    return {"result": None, "traceback": None, **record, "status": status, "task_id": result_id}
