"""Whatever a remote worker returns can only fail the jobs that depend on it."""

import random
import resource
import traceback

import psutil
from celery import chord, shared_task
from celery.exceptions import TaskPredicate

from taskqueues import current_job
from taskqueues.gateway.bodies import Error
from taskqueues.gateway.remote_errors import exception_of
from taskqueues.model.messages.exceptions import _subclasses_of, describe, rebuild
from tests.ops.conftest import start
from tests.project import echo
from tests.support import PATIENCE, fetch

HAS_TASKS = True
OFFICE = {"dimensions": {"pool": "office"}}
HUGE = 10**11
ARGS = [
    [],
    ["x"],
    ["x", ["file", 1, HUGE, "text", 1, 2 * HUGE]],
    ["x", [1, "a", [], {}]],
    [HUGE, None, {"a": []}, "\0\ud800", -1],
    ["utf-8", "x", -HUGE, HUGE, "x"],
    ["x", [{"exc_type": "SystemExit"}]],
]
DETAILS = [
    None,
    {"text": 7, "bases": [["builtins", "MemoryError"], ["celery.exceptions", "Ignore"]]},
    {"text": "x", "attributes": {"offset": HUGE, "text": "x", "lineno": 1, "args": 1, "exc": 1}},
    {"attributes": {"__class__": 1, "add_note": 1, "errno": [], "msg": {}}, "objects": {"a": 1}},
    {"members": [{"exc_type": "MemoryError", "exc_module": "builtins"}]},
    {"validation": {"title": 1, "lines": [{}], "hide_input": 1}, "bases": 1},
]
NAMED = [
    *(("builtins", x) for x in ("MemoryError", "SyntaxError", "SystemExit", "KeyboardInterrupt")),
    *(
        ("builtins", x)
        for x in ("ExceptionGroup", "StopIteration", "UnicodeDecodeError", "OSError")
    ),
    *(("celery.exceptions", x) for x in ("Retry", "Reject", "WorkerLostError", "Terminated")),
    ("taskqueues.errors", "DatabaseUnavailable"),
    ("taskqueues.db.session_places", "NoSessionFree"),
    ("asyncio.exceptions", "CancelledError"),
    ("os", "system"),
    ("<b>", "<script>\0"),
]
RESULTS = [
    {"exc_type": "SystemExit", "exc_module": "builtins", "exc_message": []},
    {"task": "celery.chain", "subtask_type": "chain", "options": 1},
    {"__type__": "decimal", "__value__": "1e999999999"},
    ["\0\ud800<script>", 1e308, 10**400],
]


def test_no_loaded_exception_class_can_be_made_to_harm_a_reader():
    rng = random.Random(1)
    named = [*NAMED, *sorted({(x.__module__, x.__qualname__) for x in _subclasses_of(Exception)})]
    for module, name in named:
        cases = [(a, d) for a in ARGS for d in DETAILS]
        for args, details in cases if (module, name) in NAMED else rng.sample(cases, 3):
            error, _ = exception_of(Error(type=name, module=module, args=args, details=details))
            read = rebuild(describe(error))
            assert isinstance(read, Exception)
            assert not isinstance(read, MemoryError | TaskPredicate)
            assert len("".join(traceback.format_exception(read))) < 10**6


@shared_task(bind=True)
def calls(self):
    return current_job().call("c", self.app.signature("remote", **OFFICE))


@shared_task(bind=True)
def resumes(self):
    current_job().step("s", int)


def test_it_reaches_callers_chords_readers_and_pages_as_data(app, world, unstarted, configure):
    configure(probation_after=0)
    gateway, rng = unstarted.start(), random.Random(2)
    worker, base = gateway.cluster.plain_worker(), start(gateway.cluster)
    office, remote = gateway.client("office", "--work=office"), app.signature("remote", **OFFICE)
    roles = [psutil.Process(each.pid) for each in gateway.cluster.roles]
    processes = [*roles, *(child for role in roles for child in role.children(recursive=True))]
    for process in processes:
        resource.prlimit(process.pid, resource.RLIMIT_AS, (4 * 2**30,) * 2)

    errors = [
        {"module": module, "type": name, "args": args, "details": rng.choice(DETAILS)}
        for module, name in NAMED
        for args in (ARGS[2], rng.choice(ARGS))
    ]
    for body in [*({"error": each} for each in errors), *({"result": each} for each in RESULTS)]:
        results = [
            calls.delay(),
            chord([remote.clone()], echo.s()).delay(),
            resumes.apply_async(**OFFICE),
        ]
        for _ in results:
            [attempt] = office.claim("remote", resumes)
            step = {"name": "s", "kind": "step", "number": 1, "error": body.get("error")}
            office.on(attempt, "parts", **step, value=body.get("result"))
            office.on(attempt, "renew", log=ascii(body), progress=body)
            office.on(attempt, "end", **body)
        for result in results:
            value = result.get(PATIENCE, propagate=False)
            assert result.failed() == ("error" in body) == isinstance(value, Exception)
        for result in (results[0], results[2]):
            page = fetch(f"{base}/jobs/{result.id}")
            assert (page.status, "<script>\0" in page.text) == (200, False)
    assert {fetch(f"{base}/{page}").status for page in ("failures", "jobs", "metrics")} == {200}
    assert not world.count("attempts", "outcome IN ('lost', 'interrupted')")
    assert all(process.is_running() for process in processes)
    assert worker.alive
