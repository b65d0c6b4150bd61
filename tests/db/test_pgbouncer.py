import io
import signal
from urllib.parse import urlsplit

import pytest
from psycopg2.extras import DictCursor
from sqlalchemy import text

from taskqueues import App
from tests import project
from tests.support import PATIENCE, command, pooler, until


def test_every_role_works_through_four_connections_in_transaction_mode(
    world, cluster, postgres, configure
):
    database = urlsplit(world.parts.settings.database_url).path.strip("/")
    configure(database_url=pooler(cluster, postgres, database))
    configure(lease_seconds=2)
    assert command("migrate").returncode == 0

    doomed = cluster.standard()
    cluster.bot("b", "os=a", options=["-c", "3", "-Q", "celery"])
    with App("project") as producer:
        orphan = project.effect.delay("orphan", "gate")
        until(world.starts)
        doomed.signal_group(signal.SIGKILL)
        world.open("gate")
        steps = [project.effect.si(f"{n}a") | project.effect.si(f"{n}b") for n in range(30)]
        results = [chain.apply_async(dimensions={"os": "a"}) for chain in steps]
        producer.crons.start("c", "triggered", project.effect.s("cron"))
        for result in (*results, orphan, producer.crons.trigger("c")):
            result.get(PATIENCE)
    assert (len(world.effects()), set(world.effects().values())) == (62, {1})
    assert "leads through a pooler" in cluster.roles[1].output()


@pytest.mark.parametrize(
    "first", ["many rows", "procedure", "stream", "cursor class", "copy", "large object"]
)
def test_the_role_holds_whatever_kind_of_statement_comes_first(world, cluster, postgres, first):
    database = urlsplit(world.parts.settings.database_url).path.strip("/")
    url = f"{pooler(cluster, postgres, database)}&options=-c%20role%3Dpg_monitor"
    with App(database_url=url, set_as_current=False) as app, app.engine.begin() as connection:
        if first == "many rows":
            connection.execute(text("SELECT :n"), [{"n": 1}, {"n": 2}])
        elif first == "procedure":
            connection.connection.cursor().callproc("now")
        elif first == "copy":
            connection.connection.cursor().copy_expert("COPY (SELECT 1) TO STDOUT", io.StringIO())
        elif first == "large object":
            connection.connection.lobject().unlink()
        elif first == "stream":
            connection.execute(text("SELECT 1").execution_options(yield_per=5)).all()
        else:
            connection.connection.cursor(cursor_factory=DictCursor).execute("SELECT 1")
        assert connection.scalar(text("SELECT current_user")) == "pg_monitor"
