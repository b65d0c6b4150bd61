"""Converting between Celery's result dictionaries and the `Result` that the store keeps."""

import json

from celery import states
from kombu.utils.json import dumps, loads

from taskqueues.model.error_results import of_record
from taskqueues.model.messages.exceptions import describe, short_arguments
from taskqueues.model.messages.payload import Decoded, PayloadError, to_json
from taskqueues.model.records import Result
from taskqueues.model.text import shortened


def encode(record: Decoded, max_bytes: int) -> Result:
    if record["status"] in states.EXCEPTION_STATES and isinstance(record["result"], dict):
        exception = {**record["result"]}
        if isinstance(args := exception.get("exc_message"), list | tuple):
            exception["exc_message"] = short_arguments(args)
        traceback = record.get("traceback")
        record = {**record, "result": exception, "traceback": traceback and shortened(traceback)}
    try:
        encoded = to_json(record, "the result", max_bytes, "MAX_RESULT_BYTES")
    except PayloadError as error:
        raise PayloadError(f"{error}. If nobody reads it, set ignore_result=True") from error
    return Result(record["status"], encoded)


def encode_error(status: str, error: BaseException, traceback: str | None = None) -> Result:
    exception = json.loads(dumps(describe(error)))
    return of_record(status, exception, traceback and shortened(traceback))


def decode(result_id: str, result: Result) -> Decoded:
    status = states.PENDING if result.status == states.IGNORED else result.status
    record = loads(result.record) if result.record else {}
    return {"result": None, "traceback": None, **record, "status": status, "task_id": result_id}
