"""The private names of Celery and kombu that the library relies on. An upgrade may move them."""

import ast
import inspect
import re
import tomllib
from importlib.metadata import version

import billiard.common
import pytest
from billiard.pool import ApplyResult
from celery import Signature, Task, canvas
from celery.app import trace
from celery.app.amqp import AMQP, Queues
from celery.backends.base import BaseBackend
from celery.concurrency.asynpool import AsynPool
from celery.concurrency.prefork import TaskPool
from celery.result import AsyncResult
from celery.worker import state, strategy
from celery.worker.consumer import Consumer
from celery.worker.request import Request

from tests.support import ROOT

SOURCES = {path: ast.parse(path.read_text()) for path in (ROOT / "taskqueues").rglob("*.py")}


def test_the_tracer_is_stored_on_the_task_and_returns_these_fields():
    assert "task.__trace__ = build_tracer" in inspect.getsource(Consumer.update_strategies)
    assert ".__trace__(" in inspect.getsource(trace.fast_trace_task)
    assert trace.trace_ok_t._fields == ("retval", "info", "runtime", "retstr")


def test_requests():
    assert callable(Request._context.func)
    assert "self.revoked()" in inspect.getsource(Request.execute_using_pool)
    assert {"active_requests", "reserved_requests", "revoked"} <= vars(state).keys()


def test_the_prefork_pool():
    assert "job.discard()" in inspect.getsource(AsynPool.flush)
    assert "job._write_to = proc" in inspect.getsource(AsynPool)
    assert Request._apply_result is None
    assert "proc._sentinel_poll = None" in inspect.getsource(AsynPool)
    assert "limit_task = consumer._limit_task" in inspect.getsource(strategy)
    assert "self.on_close()" in inspect.getsource(Consumer.start)


def test_the_prefork_pools_timers():
    source = inspect.getsource(AsynPool)
    assert "soft, self._on_soft_timeout, R._job, soft, hard, hub" in " ".join(source.split())
    assert "call_later( hard, self._on_hard_timeout, R._job" in " ".join(source.split())
    assert "self._tref_for_id[job] =" in source
    assert "self._pool = Pool(" in inspect.getsource(TaskPool.on_start)
    pending = ApplyResult({}, None)
    assert {"_cache", "_accept_callback", "_soft_timeout", "_timeout"} <= vars(pending).keys()
    assert "_should_have_exited[0] = True" in inspect.getsource(billiard.common._shutdown_cleanup)


def test_sending():
    assert Task._dump_pydantic_arguments is None
    assert "self.__header__" in inspect.getsource(Task.apply_async)
    assert callable(AMQP._create_task_sender)
    assert Queues._consume_from is None
    assert Signature._app is None
    assert all("apply_async" in vars(kind) for kind in (canvas._chain, canvas.group, canvas._chord))


def test_the_backend():
    source = inspect.getsource(inspect.getmodule(BaseBackend))
    left_to_us = "_store_result _get_task_meta_for _forget _save_group _restore_group _delete_group"
    assert [name for name in left_to_us.split() if f"self.{name}" not in source] == []
    assert callable(BaseBackend._get_result_meta)
    assert callable(BaseBackend._ensure_not_eager)
    assert "result._maybe_set_cache(meta)" in source
    assert "self._cache = d" in inspect.getsource(AsyncResult)
    assert "self._fail_chain(" in inspect.getsource(BaseBackend.mark_as_failure)


def test_the_last_map_of_the_configuration_holds_celerys_defaults(app):
    assert app.conf.maps[-1]["task_default_queue"] == "celery"
    app.config_from_object({"worker_prefetch_multiplier": 7})
    assert (app.conf.worker_prefetch_multiplier, app.conf.broker_channel_error_retry) == (7, True)


def test_kombus_redis_channel(world):
    with world.parts.hints.link() as link:
        assert "self._get_pool(" in inspect.getsource(type(link._channel))
        assert callable(link._channel._do_restore_message)
        assert link._channel.Message({"body": "", "properties": {"delivery_tag": 1}})._raw
        assert {"_delivered", "_dirty"} <= vars(link._channel.qos).keys()
        assert "self._queue_cycle.update(self.active_queues)" in inspect.getsource(
            type(link._channel)
        )
        assert "BRPOP" in link._channel.handlers
        assert link.list_key("q", 7) == link._channel._q_for_pri("q", 7)


def test_celerys_reports_mask_the_passwords_in_our_settings(app):
    url = "postgresql://user:s3cret@host/database"
    app.conf.update(taskqueues_database_url=url, taskqueues_listen_database_url=url)
    assert "listen_database_url" in app.conf.humanize()
    assert "s3cret" not in app.conf.humanize()


def foreign_private_names(paths):
    """Return the attributes with an underscore that these files read and the library never sets."""
    nodes = [node for tree in SOURCES.values() for node in ast.walk(tree)]
    ours = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    ours |= {n.attr for n in nodes if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store)}
    pythons = {
        *dir(type),
        *dir(Exception),
        *dir(dict),
        *dir(lambda: 0),
        "__func__",
        "_asdict",
        "_fields",
        "_replace",
    }
    read = [node for path in paths for node in ast.walk(SOURCES[path])]
    names = {node.attr for node in read if isinstance(node, ast.Attribute)}
    return {name for name in names - ours - pythons if name.startswith("_")}


def test_private_names_are_used_in_one_package_and_each_is_tested_here():
    hooks = [path for path in SOURCES if path.parent.name == "celery_hooks"]
    # Every test in `tests/contrib/site/cases.py` depends on the one that is Django's.
    assert foreign_private_names(SOURCES.keys() - hooks) == {"_from_testcase"}
    tested = set(re.findall(r"\b_\w+", inspect.getsource(inspect.getmodule(test_requests))))
    assert "_raw" in foreign_private_names(hooks) <= tested


@pytest.mark.parametrize("package", ["billiard", "celery", "flower", "kombu"])
def test_only_the_minor_version_that_is_tested_can_be_installed(package):
    major, minor = map(int, version(package).split(".")[:2])
    required = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    [line] = [each for each in required if each.startswith(package)]
    assert line.endswith(f">={major}.{minor},<{major}.{minor + 1}")
