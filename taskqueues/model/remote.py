"""What the gateway and its Python client both know of the protocol."""

import uuid
from base64 import urlsafe_b64decode, urlsafe_b64encode

# A field of a remote job's request: its result has a next step, even if it is not to be stored.
NEEDS_RESULT = "taskqueues_needs_result"


def attempt_name(job_id: str, token: str) -> str:
    """It is safe in a URL's path, whatever the job's id."""
    return f"{token}.{urlsafe_b64encode(job_id.encode()).decode().rstrip('=')}"


def read_attempt_name(name: str) -> tuple[str, str] | None:
    """Return the job's id and the attempt's token."""
    token, _, encoded = name.partition(".")
    try:
        ids = urlsafe_b64decode(f"{encoded}==").decode(), str(uuid.UUID(token))
    except ValueError:
        return None
    return ids if ids[0].isprintable() else None
