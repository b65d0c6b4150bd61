"""The Celery settings whose defaults the library changes."""

import os

from celery.app.utils import Settings

_DEFAULTS = {
    "broker_channel_error_retry": True,
    "broker_connection_max_retries": None,
    "broker_connection_retry_on_startup": True,
    "result_backend": "taskqueues.celery_hooks.results.backend:ResultBackend",
    # None means that neither the app nor the command line has set it, so `JobsStep` decides.
    "worker_disable_prefetch": None,
    "worker_prefetch_multiplier": 1,
}


def replace_defaults(conf: Settings) -> None:
    # The last map is Celery's defaults. `add_defaults` would outrank `config_from_object`.
    conf.maps[-1].update(_DEFAULTS)
    if url := os.environ.get("TASKQUEUES_BROKER_URL", "").strip():
        conf.maps[-1]["broker_url"] = url
