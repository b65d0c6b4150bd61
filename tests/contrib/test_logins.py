"""The library connects as Django does: with the same user, options and role."""

import json
from urllib.parse import urlsplit

import pytest

from taskqueues.local.account import as_server, private_folder
from taskqueues.local.child import Child
from tests.contrib.test_django import manage, shell, site
from tests.support import program

__all__ = ["site"]

# A transaction that has lost its lease is ended, and the watchdog can see a backend's state.
AS_THE_ROLE = """
from taskqueues.db.watched import Call
from taskqueues.db.marks import Mark, mark_transaction
from taskqueues.db.sql import EngineTransaction
from taskqueues.store.lifecycle.leases import disconnect_orphans
from taskqueues.cursor.lock import _DISCONNECT
from sqlalchemy import text
from tests.support import until

db, who = app._parts.db, text("SELECT current_user")
echo.delay()
assert db.value(str, who) == "the owner"
after = db.transact(lambda sql: (sql.execute(_DISCONNECT, token="t"), sql.value(str, who))[1])
assert after == "the owner"
orphan = app.engine.connect()
pid = mark_transaction(EngineTransaction(orphan), Mark.JOB, "lost").pid
print("working:", db.watchdog._is_working(pid, Call(0, False)))
until(lambda db=db, end=disconnect_orphans: end(db))
orphan.invalidate()
"""


@pytest.fixture
def database(site, world, database_url, postgres, monkeypatch):
    """Return a function that sets DATABASES. The user `login` can do nothing but assume a role."""
    name = urlsplit(database_url).path.strip("/")
    world.sql(f"""
        DROP SCHEMA taskqueues CASCADE;
        CREATE ROLE "the owner"; CREATE ROLE login LOGIN NOINHERIT IN ROLE "the owner";
        GRANT ALL ON DATABASE {name} TO "the owner"; GRANT ALL ON SCHEMA public TO "the owner"
    """)

    def use(**fields):
        default = {"ENGINE": "django.db.backends.postgresql", "NAME": name, "USER": "login"}
        default |= {"HOST": str(postgres.sockets), **fields}
        monkeypatch.setenv("SITE_SETTINGS", json.dumps({"DATABASES": {"default": default}}))

    yield use
    world.sql('DROP OWNED BY "the owner", login; DROP ROLE "the owner", login')


def test_fields_options_and_an_assumed_role(database, scratch):
    overruled = {"user": "nobody", "host": str(scratch / "nowhere")}
    database(OPTIONS={**overruled, "connect_timeout": 2.5, "assume_role": "the owner"})
    manage("migrate")
    assert "working: False" in shell(AS_THE_ROLE)


def test_an_assumed_role_behind_pgbouncer(database, site, postgres, scratch):
    folder = private_folder(scratch / "bouncer", for_server=True)
    # The reset after each transaction stands for its getting another server connection.
    (folder / "ini").write_text(
        f"[databases]\n* = host={postgres.sockets} port=5432 user=login\n"
        f"[pgbouncer]\nunix_socket_dir = {folder}\nlisten_port = 6432\nauth_type = any\n"
        "pool_mode = transaction\nserver_reset_query_always = 1\n"
    )
    (folder / "ini").chmod(0o644)
    argv = [program("pgbouncer"), folder / "ini"]
    bouncer = Child("pgbouncer", argv, site.logs / "bouncer", ready="process up", **as_server())
    site.roles.append(bouncer)
    bouncer.start()
    bouncer.wait_ready()
    database(HOST=str(folder), PORT=6432, OPTIONS={"assume_role": "the owner"})
    manage("taskqueues", "migrate")
    shell(AS_THE_ROLE)
