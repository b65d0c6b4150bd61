"""Starts Flower the way its own command does, with our pages and metrics added."""

import re
import signal
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from flower import command, urls
from flower.app import Flower, rewrite_handler
from prometheus_client import REGISTRY
from tornado import options as tornado_options
from tornado.template import Loader, Template
from tornado.web import StaticFileHandler, url

from taskqueues.app import App
from taskqueues.broker.url import check_broker_url
from taskqueues.dashboard.action_page import ActionPage, is_loopback
from taskqueues.dashboard.bot_pages import BotPage, BotsPage
from taskqueues.dashboard.flower_handlers import extended_routes
from taskqueues.dashboard.history_page import HistoryPage
from taskqueues.dashboard.job_page import JobPage
from taskqueues.dashboard.job_search import FailuresPage, JobsPage
from taskqueues.dashboard.limits_page import LimitsPage
from taskqueues.dashboard.page import Page
from taskqueues.dashboard.queues_page import QueuesPage
from taskqueues.dashboard.schedule_pages import CronPage, SchedulesPage
from taskqueues.dashboard.state import Dashboard
from taskqueues.errors import TaskQueuesError
from taskqueues.model.text import first_line, show
from taskqueues.ops.metrics import Metrics, TaskMetrics
from taskqueues.ops.sampler import Sampler
from taskqueues.ops.snapshot import Snapshot, take_snapshot
from taskqueues.ops.suggest import Commands

READY = "Flower is at "

_HERE = Path(__file__).parent
_OUR_PREFIX = "taskqueues-"

options = tornado_options.options


_PAGES: dict[str, tuple[str, type[Page]]] = {
    "queues": ("/queues", QueuesPage),
    "bots": ("/bots", BotsPage),
    "bot": ("/bots/(.+)", BotPage),
    "jobs": ("/jobs", JobsPage),
    "job": ("/jobs/(.+)", JobPage),
    "failures": ("/failures", FailuresPage),
    "history": ("/history", HistoryPage),
    "schedules": ("/schedules", SchedulesPage),
    "cron": ("/schedules/(.+)", CronPage),
    "limits": ("/limits", LimitsPage),
    "action": ("/actions/(.+)", ActionPage),
}


def serve(app: App, commands: Commands, argv: Sequence[str]) -> None:
    _read_options(argv)
    check_broker_url(app)
    parts = app._parts
    task_metrics = TaskMetrics(parts.db, app.tasks)

    def sample() -> Snapshot:
        task_metrics.catch_up()
        return take_snapshot(parts.db, parts.settings, parts.hints, app._rolling_cursors)

    sampler = Sampler(sample)
    dashboard = Dashboard(app, commands, sampler)
    loader = _Templates(urls.settings["template_path"])
    flower = Flower(
        capp=app, options=options, template_loader=loader, taskqueues=dashboard, **urls.settings
    )
    routes = [
        *(url(pattern, page, name=_OUR_PREFIX + name) for name, (pattern, page) in _PAGES.items()),
        url("/taskqueues/(.*)", StaticFileHandler, {"path": _HERE / "static"}, "taskqueues-static"),
        *extended_routes(),
    ]
    if options.url_prefix:
        routes = [rewrite_handler(route, options.url_prefix) for route in routes]
    flower.add_handlers(".*", routes)
    try:
        port = flower.start_http_server()
    except OSError as error:
        raise TaskQueuesError(
            f"Flower cannot listen ({error.strerror}); give another --port"
        ) from None
    REGISTRY.register(Metrics(sampler, task_metrics, parts.settings.lease_seconds))
    sampler.start()
    print(READY + _address(port, flower.reverse_url(_OUR_PREFIX + "queues")), flush=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        flower.start()
    flower.stop()


def _read_options(argv: Sequence[str]) -> None:
    for argument in argv:
        # Flower ignores unknown options, so a typo in `--basic_auth` would silently leave it with
        # no login.
        if not argument.startswith("-") or not command.is_flower_option(argument):
            start = re.match(r"-[\w-]*", argument)  # the rest may be a password
            name = show(start[0]) if start else "a bare word"
            raise TaskQueuesError(
                f"{name} is not one of Flower's options; write them as --name=value"
            )
    try:
        command.apply_env_options()
        command.apply_options("flower", argv)
    except (tornado_options.Error, ValueError, OSError) as error:
        raise TaskQueuesError(f"Flower's options cannot be read: {first_line(error)}") from None
    options.basic_auth = [login for login in options.basic_auth or () if login]
    if any(not login.partition(":")[2] for login in options.basic_auth):
        raise TaskQueuesError("--basic_auth has a login without a password; give user:password")
    options.address = options.address or "127.0.0.1"
    if not (options.basic_auth or options.auth or is_loopback(options.address)):
        raise TaskQueuesError(
            f"Flower would let anyone who reaches {show(options.address)} control the workers; "
            "add --basic_auth=user:password or --auth, or leave out --address"
        )
    command.extract_settings()
    command.setup_logging()


def _address(port: int | None, path: str) -> str:
    if port is None:
        return f"{path} on the socket {options.unix_socket}"
    host = f"[{options.address}]" if ":" in options.address else options.address
    return f"{'https' if options.certfile else 'http'}://{host}:{port}{path}"


class _Templates(Loader):
    """Loads both Flower's templates and ours, and adds our tabs to Flower's navigation bar."""

    def _create_template(self, name: str) -> Template:
        ours = name.startswith(_OUR_PREFIX)
        source = ((_HERE / "templates" if ours else Path(self.root)) / name).read_text("utf-8")
        if name == "navbar.html":
            source = source.replace("</ul>", '{% include "taskqueues-tabs.html" %}</ul>', 1)
        return Template(source, name=name, loader=self)
