"""Converting between Celery's result dictionaries and the `Result` that the store keeps."""

import json
from collections.abc import Sequence

from celery import states
from celery.utils.serialization import ensure_serializable
from kombu.utils.json import dumps, loads

from taskqueues.model.error_results import of_exception
from taskqueues.model.messages.payload import Decoded, PayloadError, to_json
from taskqueues.model.records import Result
from taskqueues.model.text import MAX_ERROR_LENGTH, shortened

_MOST_ARGUMENTS = 32


def encode(record: Decoded, max_bytes: int) -> Result:
    if record["status"] in states.EXCEPTION_STATES and isinstance(record["result"], dict):
        exception = {**record["result"]}
        if isinstance(args := exception.get("exc_message"), list | tuple):
            exception["exc_message"] = _short_arguments(args)
        traceback = record.get("traceback")
        record = {**record, "result": exception, "traceback": traceback and shortened(traceback)}
    try:
        encoded = to_json(record, "the result", max_bytes, "MAX_RESULT_BYTES")
    except PayloadError as error:
        raise PayloadError(f"{error}. If nobody reads it, set ignore_result=True") from error
    return Result(record["status"], encoded)


def encode_error(status: str, error: BaseException, traceback: str | None = None) -> Result:
    kind, args = type(error), _short_arguments(ensure_serializable(error.args, dumps))
    traceback = traceback and shortened(traceback)
    return of_exception(
        status, kind.__module__, kind.__qualname__, json.loads(dumps(args)), traceback
    )


def _short_arguments(args: Sequence[object]) -> Sequence[object]:
    """Truncate an exception's long arguments.

    Their number is kept unless there are very many, because Celery calls the exception's class with
    them to raise it again.
    """
    short = [
        each if len(dumps(each)) <= MAX_ERROR_LENGTH else shortened(str(each)) for each in args
    ]
    return short if len(short) <= _MOST_ARGUMENTS else [shortened(str(short))]


def decode(result_id: str, result: Result) -> Decoded:
    status = states.PENDING if result.status == states.IGNORED else result.status
    record = loads(result.record) if result.record else {}
    return {"result": None, "traceback": None, **record, "status": status, "task_id": result_id}
