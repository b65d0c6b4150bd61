"""Every use of the insides of Celery and its libraries, with the test of what it is there for."""

import re
import tomllib
from importlib import import_module

import celery
import pytest
from celery import group
from celery.result import GroupResult
from pydantic import BaseModel

from taskqueues import enqueue_many
from tests.celery_hooks.insides import reaching_in
from tests.project import add
from tests.support import PATIENCE, ROOT, until

PACKAGE = ROOT / "taskqueues"
SOURCES = {str(path.relative_to(PACKAGE)): path.read_text() for path in PACKAGE.rglob("*.py")}

# By file: some names, and the start of the name of a test that fails if one of them stops working.
USES = {
    "app.py": {
        "__reduce_keys__": "worker.test_attempts:test_time_limits_need_no_file",
        "_fixups": "celery_hooks.test_moving_over:test_under_django_tasks_keep_delay_on_commit",
        "_get_backend": "celery_hooks.test_moving_over:test_an_apps_own_result_backend_hears",
        "_task_from_fun": "celery_hooks.test_nothing_in_silence:test_results_that_are_not",
    },
    "celery_hooks/patches/canvas.py": {
        "__init__ set _chain _chord options tasks body": "producer.test_enqueue:test_a_canvass",
        "apply_async": "store.test_chords:test_a_workflow_leaves_nothing_behind",
        "kwargs": "gateway.test_python_clients:test_what_a_remote_job_sends",
        "_app": "producer.test_many:test_signatures_of_another_database",
    },
    "celery_hooks/app_classes.py": {"__getattr__": "worker.test_attempts:test_a_header_does"},
    "celery_hooks/patches/before_5_7.py": {
        "_waker call_soon": "celery_hooks.test_versions:test_another_thread_wakes",
        "_busy_workers _pool _write_to": "celery_hooks.test_transport:test_a_worker_with_unack",
        "_cache _job": "celery_hooks.test_versions:test_a_job_that_runs_across",
    },
    "celery_hooks/patches/prefork.py": {
        "_pool _sentinel_poll": "celery_hooks.test_transport:test_a_worker_reconnects_though",
        "_fileno_to_outq": "celery_hooks.test_transport:test_after_a_reconnect_a_worker",
        "_should_have_exited": "worker.test_costs:test_a_shutdown_costs_a_job_nothing",
        "_soft_timeout _timeout": "worker.test_sets:test_a_time_limit_fails_only",
        "_write_to discard": "celery_hooks.test_transport:test_a_job_that_starts_as_redis",
        "_target wait_for_job": "worker.test_sets:test_max_tasks_per_child_counts_jobs",
        "stop terminate": "worker.test_shutdown:test_a_job_on_its_way",
        "_config _current_process": "worker.test_ordinary_python:test_a_task_can_use_multi",
    },
    "celery_hooks/patches/process_pool.py": {
        "_create_worker_process _create_write_handlers consolidate_callback pool_cls _pool": (
            "worker.test_processes:test_a_process_is_replaced_for"
        ),
        "_busy_workers _controlled_termination _worker_active _processes _state": (
            "worker.test_processes:test_shrinking_the_pool"
        ),
        "_event_process_exit": "worker.test_processes:test_a_process_that_is_slow_to_exit",
        "_proc_alive_timeout": "worker.test_stuck_workers:test_a_slow_start",
        "_reader": "worker.test_stuck_workers:test_the_probe_passes_in_an_outage",
    },
    "celery_hooks/patches/streams.py": {
        "buffer fileno reconfigure": "worker.test_ordinary_python:test_the_standard_streams"
    },
    "worker/main/process.py": {
        "_pool": "worker.test_stuck_workers:test_a_worker_that_cannot_start"
    },
    "worker/main/children.py": {"__init__ _children": "worker.test_processes:test_as_pid_1"},
    "celery_hooks/patches/stacks.py": {
        "_task_stack __class__ items": "worker.test_coroutines:test_the_request_is_the_jobs_own"
    },
    "worker/asyncio_pool/pool.py": {
        "should_terminate": "worker.test_asyncio_pool:test_a_worker_whose_loop_is_stuck"
    },
    "celery_hooks/patches/tracer.py": {
        "receivers disabled": "gateway.test_working:test_the_gateway_sends_no"
    },
    "celery_hooks/patches/transport.py": {
        "__class__ _delivered _dirty _do_restore_message _raw": (
            "celery_hooks.test_transport:test_a_worker_that_shuts_down_puts_back"
        ),
        "_get_pool": "celery_hooks.test_transport:test_a_worker_with_unacknowledged",
        "_queue_cycle": "worker.test_resources:test_a_unit_has_one_holder",
        "can_consume": "celery_hooks.test_versions:test_a_job_that_runs_across",
        "handlers": "worker.test_garbled:test_garbled_messages_are_dropped",
    },
    "celery_hooks/results/backend.py": {
        "_cache _maybe_set_cache": "celery_hooks.test_results:test_the_native_ways_to_join",
        "_fail_chain": "store.test_chords:test_nested_chords_call_their_errback",
        "_store_result _get_result_meta _get_task_meta_for _forget _ensure_not_eager": (
            "celery_hooks.test_private_names:test_results_are_stored"
        ),
        "_save_group _restore_group _delete_group": "celery_hooks.test_private_names:test_groups",
    },
    "celery_hooks/results/async_results.py": {
        "_cache": "celery_hooks.test_results:test_a_group_is_read"
    },
    "worker/bot/boot.py": {
        "_consume_from": "celery_hooks.test_private_names:test_a_bot_takes_plain_queues"
    },
    "worker/pool/turn.py": {"__trace__": "worker.test_running:test_every_pool"},
    "worker/main/consumer.py": {
        "__trace__": "celery_hooks.test_tracing:test_each_job_of_the_asyncio_pool",
        "_limit_task": "celery_hooks.test_workers:test_a_rate_limit_spends_no_token",
    },
    "worker/main/request.py": {
        "execute_using_pool": "worker.test_leases:test_one_message_pushed_ten_times"
    },
    "worker/pool/task.py": {
        "run": "worker.test_running:test_a_failure_commits_nothing",
        "replace add_to_chord": "store.test_chords:test_a_member_can_add_members",
        "apply_async": "celery_hooks.test_moving_over:test_a_task_that_takes_a_lock",
    },
    "celery_hooks/results/other_backends.py": {
        "store_result": "celery_hooks.test_moving_over:test_an_apps_own_result_backend_hears",
    },
    "celery_hooks/messages.py": {
        "_create_task_sender": "store.test_chords:test_a_plain_task_can_be_a_member",
        "__header__": "producer.test_many:test_enqueue_many_is_one_statement",
        "_dump_pydantic_arguments": "celery_hooks.test_private_names:test_a_model_is_dumped",
    },
    # These are Python's.
    "db/forks.py": {"lock": "db.test_forks:test_a_child_does_not_wait_for_the_lock"},
    "worker/programs.py": {
        "_children _forkserver _forkserver_pid": "worker.test_ordinary_python:test_a_jobs_processes"
    },
    "worker/logs/capture.py": {
        "_getframe write": "worker.test_ordinary_python:test_the_standard_streams"
    },
    "running/children.py": {
        "__self__": "worker.test_coroutines:test_a_clients_task_has_neither",
        "_getframe _get_running_loop": "worker.test_coroutines:test_a_jobs_own_tasks",
        "_callbacks": "worker.test_asyncio_pool:test_a_task_that_other_jobs_await",
    },
    "running/functions/branches.py": {
        "_callbacks _get_running_loop": "workflows.test_branches:test_a_race_of_waits_is_refused",
        "__self__": "workflows.test_branches:test_the_function_itself_can_wait",
        "_scheduled _callback _args": "workflows.test_branches:test_a_wait_that_only_asyncio",
        "_exception": "workflows.test_branches:test_a_retry_runs_all_the_failed_steps",
        "_log_destroy_pending _result": (
            "workflows.test_branches:test_a_retry_runs_all_the_failed_steps"
        ),
        "_log_traceback": "workflows.test_branches:test_an_error_that_gather_has_returned",
    },
    "running/functions/parts.py": {
        "_get_running_loop": "workflows.test_on_workers:test_a_shutdown_runs_no_step"
    },
    "model/messages/exceptions.py": {"__set__": "workflows.test_values:test_an_error_keeps"},
    "worker/pool/event_loop.py": {"_get_running_loop": "worker.test_coroutines:test_time_limits"},
    "worker/asyncio_pool/loop.py": {
        "_current_frames": "worker.test_asyncio_pool:test_a_job_that_blocks"
    },
    "worker/asyncio_pool/bridge.py": {
        "_get_running_loop _set_running_loop": "contrib.test_django:test_the_async_orm"
    },
    # These two are Django's.
    "contrib/django/transactions.py": {"_from_testcase close": "contrib.test_django:test_"},
}

# Assignments to public or own fields, whose names only happen to be those of Celery's functions.
NAMESAKES = {
    "servers/client.py": "verify",
    "app.py": "conf",
    "worker/pool/task.py": "request",
    "celery_hooks/patches/canvas.py": "continues",
    "celery_hooks/patches/prefork.py": "left",
    "celery_hooks/patches/process_pool.py": "born_at environ gone_by is_up units",
    "worker/remote/intake.py": "report",
    "store/stats/record.py": "failed",
    "worker/asyncio_pool/bridge.py": "abort",
    "db/held.py": "bind",
    "db/migrations/runner.py": "__path__",
    "ops/snapshot.py": "waiting",
    "relay/fairness/limits.py": "wait",
}


def listed():
    names = {path: " ".join([*USES.get(path, ()), NAMESAKES.get(path, "")]) for path in SOURCES}
    return {path: set(each.split()) for path, each in names.items() if each.strip()}


def test_each_use_is_listed_with_a_test():
    # An older Celery lacks some of the names, which then look like our own.
    if celery.VERSION >= (5, 7):
        assert reaching_in(SOURCES) == listed()
    for test in {test for uses in USES.values() for test in uses.values()}:
        module, start = test.split(":")
        assert any(name.startswith(start) for name in vars(import_module(f"tests.{module}"))), test


@pytest.mark.parametrize(
    "patch",
    [
        "def adapt(channel):\n channel._get_pool = None",
        "def adapt(channel):\n channel._never_heard_of = channel._never_heard_of",
        "def adapt(channel):\n setattr(channel, 'basic_consume', None)",
        "import celery.app.trace\ncelery.app.trace.LOG_SUCCESS = ''",
        "from celery.app.trace import _localized",
        "from celery.worker.request import Request\nclass R(Request):\n def _announce_revoked(): 0",
    ],
)
def test_a_new_use_anywhere_is_found(patch):
    assert list(reaching_in({"relay/new.py": patch})) == ["relay/new.py"]


def test_results_are_stored_read_and_forgotten(app):
    app.backend.store_result("x", [7], "SUCCESS")
    assert app.AsyncResult("x").get(PATIENCE) == [7]
    app.AsyncResult("x").forget()
    assert app.AsyncResult("x").state == "PENDING"
    app.conf.task_always_eager = True
    with pytest.warns(RuntimeWarning, match="not stored"):
        next(app.backend.get_many([]), None)


def test_groups_are_saved_restored_and_deleted(app):
    saved = group(add.s(1, 2), add.s(3, 4)).delay()
    saved.save()
    assert GroupResult.restore(saved.id) == saved
    saved.delete()
    assert GroupResult.restore(saved.id) is None


@pytest.mark.old_celery
def test_a_bot_takes_plain_queues_only_if_it_is_told_to(app, cluster):
    cluster.bot("told", "os=a", options=["-Q", "celery"]), cluster.bot("untold", "os=a")
    cluster.wait_ready()
    found = until(app.control.inspect(timeout=PATIENCE, limit=2).active_queues)
    names = {worker: [queue["name"] for queue in queues] for worker, queues in found.items()}
    assert names == {"told@local": ["celery"], "untold@local": []}


class Point(BaseModel):
    x: int


@pytest.mark.skipif(celery.VERSION < (5, 7), reason="Celery dumps models from 5.7 on")
def test_a_model_is_dumped_for_each_of_many_calls(app, world):
    @app.task(pydantic=True, shared=False)
    def moves(point: Point):
        pass

    with app.engine.begin() as connection:
        enqueue_many(connection, [moves.s(Point(x=x)) for x in (1, 2)])
    bodies = [job.body for job in world.delete_jobs()]
    assert bodies == ['[[{"x":1}],{},{}]', '[[{"x":2}],{},{}]']


def test_the_last_map_of_the_configuration_holds_celerys_defaults(app):
    assert app.conf.maps[-1]["task_default_queue"] == "celery"
    app.config_from_object({"worker_prefetch_multiplier": 7})
    assert (app.conf.worker_prefetch_multiplier, app.conf.broker_channel_error_retry) == (7, True)


def test_celerys_reports_mask_the_passwords_in_our_settings(app):
    url = "postgresql://user:s3cret@host/database"
    app.conf.update(taskqueues_database_url=url, taskqueues_listen_database_url=url)
    assert "listen_database_url" in app.conf.humanize()
    assert "s3cret" not in app.conf.humanize()


@pytest.mark.parametrize("package", ["billiard", "celery", "flower", "kombu"])
def test_no_newer_minor_version_than_the_tested_one_can_be_installed(package):
    locked = (ROOT / "requirements-dev.txt").read_text()
    major, minor = map(int, re.search(rf"^{package}==(\d+)\.(\d+)", locked, re.M).groups())
    required = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    [line] = [each for each in required if each.startswith(package)]
    assert line.endswith(f",<{major}.{minor + 1}")
