"""The parts of the gateway's protocol that both the gateway and its Python client use."""

import math
import uuid
from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Any

# A flag in the Celery request of a job on a remote worker. It is set if the job has a next step, so
# the worker must report the return value even if the task has `ignore_result`.
NEEDS_RESULT = "taskqueues_needs_result"


def attempt_name(job_id: str, token: str) -> str:
    """Return the name of an attempt in the gateway's URLs. It is URL-safe for any job id."""
    return f"{token}.{urlsafe_b64encode(job_id.encode()).decode().rstrip('=')}"


def read_attempt_name(name: str) -> tuple[str, str] | None:
    """Return the job id and the token in an `attempt_name`, or None if it is malformed."""
    token, _, encoded = name.partition(".")
    try:
        ids = urlsafe_b64decode(f"{encoded}==").decode(), str(uuid.UUID(token))
    except ValueError:
        return None
    return ids if ids[0].isprintable() else None


def strict(value: Any) -> Any:
    """Replace each float that is not finite, which JSON lacks, with a marker like kombu's."""
    if isinstance(value, float) and not math.isfinite(value):
        return {"__type__": "float", "__value__": str(value)}
    if isinstance(value, dict):
        return {key: strict(each) for key, each in value.items()}
    return list(map(strict, value)) if isinstance(value, list | tuple) else value


def from_strict(fields: dict[str, Any]) -> Any:
    """An `object_hook` that reverses `strict`."""
    is_marker = fields.get("__type__") == "float" and len(fields) == 2
    value = fields.get("__value__") if is_marker else None
    return float(value) if value in ("inf", "-inf", "nan") else fields
