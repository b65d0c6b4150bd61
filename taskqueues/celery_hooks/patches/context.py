"""`self.request.tags` and `self.request.devices`.

Celery takes any field of a request that it does not know for a header, and copies it into retries.
So these two are not stored in the request, but looked up when they are read.
"""

from celery.app.task import Context

from taskqueues.running.run import current_run


def install() -> None:
    Context.__getattr__ = _from_the_run


def _from_the_run(_request: Context, name: str) -> object:
    if name not in ("tags", "devices"):
        raise AttributeError(f"a request has no attribute {name!r}")
    run = current_run()
    found = run and (run.devices if name == "devices" else run.claim and run.claim.tags)
    return dict(found or {})
