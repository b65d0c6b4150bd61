"""The private names of Celery and kombu that the library relies on. An upgrade may move them."""

import copy
import inspect

from celery import Task, canvas
from celery.app import trace
from celery.app.amqp import AMQP, Queues
from celery.backends.base import BaseBackend
from celery.concurrency.asynpool import AsynPool
from celery.worker.consumer import Consumer
from celery.worker.request import Request

from taskqueues.producer.copies import JobResult


def test_the_tracer_is_stored_on_the_task_and_returns_these_fields():
    assert "task.__trace__ = build_tracer" in inspect.getsource(Consumer.update_strategies)
    assert ".__trace__(" in inspect.getsource(trace.fast_trace_task)
    assert trace.trace_ok_t._fields == ("retval", "info", "runtime", "retstr")


def test_requests():
    assert callable(Request._context.func)
    assert "self.revoked()" in inspect.getsource(Request.execute_using_pool)


def test_the_prefork_pool():
    assert "job.discard()" in inspect.getsource(AsynPool.flush)
    assert "job._write_to = proc" in inspect.getsource(AsynPool)
    assert Request._apply_result is None
    assert "self.on_close()" in inspect.getsource(Consumer.start)


def test_sending():
    assert Task._dump_pydantic_arguments is None
    assert callable(AMQP._create_task_sender)
    assert Queues._consume_from is None
    assert all("apply_async" in vars(kind) for kind in (canvas._chain, canvas.group, canvas._chord))
    assert callable(BaseBackend._get_result_meta)
    assert "self._fail_chain(" in inspect.getsource(BaseBackend.mark_as_failure)


def test_a_result_made_the_short_way_lacks_only_its_promise(app):
    short, celerys = JobResult.of("id", app.tasks["celery.map"], False), app.AsyncResult("id")
    assert vars(celerys).keys() - vars(short).keys() == {"on_ready"}
    assert short.on_ready is short.on_ready
    assert copy.copy(short) == short == celerys


def test_the_last_map_of_the_configuration_holds_celerys_defaults(app):
    assert app.conf.maps[-1]["task_default_queue"] == "celery"
    app.config_from_object({"worker_prefetch_multiplier": 7})
    assert (app.conf.worker_prefetch_multiplier, app.conf.broker_channel_error_retry) == (7, True)


def test_kombus_redis_channel(world):
    with world.outbox.hints.link() as link:
        assert "self._get_pool(" in inspect.getsource(type(link._channel))
        assert callable(link._channel._do_restore_message)
        assert {"_delivered", "_dirty"} <= vars(link._channel.qos).keys()
        assert "BRPOP" in link._channel.handlers
        assert link.list_key("q", 7) == link._channel._q_for_pri("q", 7)


def test_celerys_reports_mask_the_passwords_in_our_settings(app):
    url = "postgresql://user:s3cret@host/database"
    app.conf.update(taskqueues_database_url=url, taskqueues_listen_database_url=url)
    assert "listen_database_url" in app.conf.humanize()
    assert "s3cret" not in app.conf.humanize()
