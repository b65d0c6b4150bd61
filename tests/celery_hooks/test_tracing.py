import json
from collections import Counter

import pytest

from tests.project import add, sleeps, total
from tests.support import PATIENCE, command, until


@pytest.mark.parametrize("library", ["sentry", "opentelemetry"])
def test_each_job_is_in_its_requests_trace_and_the_library_adds_no_root_span(
    world, cluster, monkeypatch, library
):
    monkeypatch.setenv("PROJECT_TRACING", library)
    cluster.relay()
    cluster.app_path = "tests.celery_hooks.traced"
    cluster.plain_worker()
    done = command(module=cluster.app_path)
    assert len(set(traces := done.stdout.split())) == 3, done.stderr
    until(lambda: world.count("ended_jobs") == 18)

    spans = world.folder / "spans"
    until(lambda: spans.exists() and spans.read_text().count("\n") >= 18)
    runs = Counter(tuple(json.loads(line)) for line in spans.read_text().splitlines())
    each = {add.name: 3, sleeps.name: 2, total.name: 1}
    assert runs == {(name, trace): count for name, count in each.items() for trace in traces}


@pytest.mark.parametrize("library", ["sentry", "opentelemetry"])
def test_each_job_of_the_asyncio_pool_has_its_own_trace(app, cluster, monkeypatch, library):
    monkeypatch.setenv("PROJECT_TRACING", library)
    cluster.relay()
    cluster.app_path = "tests.celery_hooks.traced"
    sent = dict(map(str.split, command("async", module=cluster.app_path).stdout.splitlines()))
    cluster.worker("w", "--pool=asyncio", "--concurrency=10")
    assert len(sent) == 10
    for trace, job_id in sent.items():
        assert app.AsyncResult(job_id).get(PATIENCE) == [trace] * 3
