"""How errors are sorted, and how connection strings, roles and encodings are met."""

import os
import re
from urllib.parse import quote

import pytest
from celery import chord
from psycopg2 import errorcodes
from sqlalchemy import Column, Integer
from sqlalchemy.exc import ProgrammingError
from sqlalchemy.orm import declarative_base

from taskqueues import App, TaskQueuesError, enqueue
from taskqueues.db.errors import Remedy, remedy_for_code
from taskqueues.db.url import parse_url
from taskqueues.testing import drain
from tests import project
from tests.conftest import admin
from tests.project import add, echo, effect
from tests.support import PATIENCE, ROOT, assert_one_line, command, until

NOT_THE_USERS = {
    Remedy.TRY_AGAIN: """
        transaction_rollback serialization_failure deadlock_detected object_in_use
        lock_not_available operator_intervention query_canceled snapshot_too_old""",
    Remedy.RECONNECT: """
        connection_exception connection_does_not_exist connection_failure protocol_violation
        sqlclient_unable_to_establish_sqlconnection transaction_resolution_unknown
        sqlserver_rejected_establishment_of_sqlconnection read_only_sql_transaction
        idle_in_transaction_session_timeout transaction_timeout statement_completion_unknown
        too_many_connections admin_shutdown crash_shutdown cannot_connect_now database_dropped
        idle_session_timeout""",
    Remedy.OPERATOR: """
        invalid_authorization_specification invalid_password invalid_catalog_name
        invalid_schema_name insufficient_privilege undefined_table undefined_column
        undefined_function insufficient_resources disk_full out_of_memory
        configuration_limit_exceeded program_limit_exceeded system_error io_error undefined_file
        duplicate_file file_name_too_long config_file_error lock_file_exists internal_error
        data_corrupted index_corrupted""",
}


def test_every_code_in_postgresqls_list_has_its_remedy():
    codes = {k.lower(): v for k, v in vars(errorcodes).items() if k.isupper() and len(v) == 5}
    expected = {name: remedy for remedy, names in NOT_THE_USERS.items() for name in names.split()}
    assert len(codes) > 250
    found = {name: remedy_for_code(code) for name, code in codes.items()}
    assert found == {name: expected.get(name, Remedy.USER) for name in codes}


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://postgres@{socket}/{database}",
        "postgresql+asyncpg://postgres@{socket}:5432/{database}?sslmode=disable",
        "postgres://postgres@{nowhere}:5433,{socket}:5432/{database}?connect_timeout=3",
        "postgresql://postgres@/{database}?host={nowhere},{socket}&port=5433,5432",
        "host={folder} dbname={database} user=postgres",
    ],
)
def test_what_libpq_reads_works(world, postgres, scratch, form):
    places = {"socket": postgres.sockets, "nowhere": scratch}
    url = form.format(
        **{name: quote(str(path), safe="") for name, path in places.items()},
        folder=postgres.sockets,
        database=world.value("SELECT current_database()"),
    )
    with App(database_url=url, set_as_current=False) as other:
        assert world.job(other.send_task("x")).task == "x"


def test_hosts_with_ports_and_a_password_with_a_slash():
    assert parse_url("postgresql:///db?host=a,b&port=1").query["port"] == "1,1"
    url = parse_url("postgresql://u:p%2Fw@h1:5432,h2:5433/db?ssl=true")
    assert (url.username, url.password, url.database) == ("u", "p/w", "db")
    assert [url.query[name] for name in ("host", "port", "sslmode")] == [
        "h1,h2",
        "5432,5433",
        "require",
    ]
    assert parse_url("postgresql://u:p/w?@h/db").password == "p/w?"


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("postgresql+asyncpg://u:s3cret@h/d?ssl=require", "'ssl'.*write it as sslmode="),
        ("postgresql://u:s3cret@h/d?pgbouncer=true", "'pgbouncer'.*leave it out"),
        ("postgresql://u:s3cret@h1:1,h2:2/d?schema=public", "'schema'.*leave it out"),
        ("postgresql://u:x@y?s3cret=1@h/d", "cannot be read"),
        ("postgresql://u:x@s3cret@h1:1,h2:2/d", "cannot be read"),
        ("postgresql://u:s3cret/d", "cannot be read"),
    ],
)
def test_any_other_url_is_refused_by_its_cause(url, message):
    with pytest.raises(TaskQueuesError, match=message) as refusal:
        parse_url(url)
    assert "s3cret" not in str(refusal.value)


def test_each_role_works_with_the_documented_grants_and_not_without(
    app, world, cluster, database_url, monkeypatch
):
    [grants] = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.DOTALL)
    roles = {name: f"{name}_{os.getpid()}" for name in ("producer", "runner", "viewer")}
    urls = {name: database_url.replace("postgres@", f"{role}@") for name, role in roles.items()}
    for name, role in roles.items():
        world.sql(f"CREATE ROLE {role} LOGIN; GRANT INSERT ON effects TO {role}")
        grants = re.sub(rf"\b{name}\b", role, grants)
    env = {name: os.environ | {"TASKQUEUES_DATABASE_URL": url} for name, url in urls.items()}
    assert_one_line(command("relay", env=env["runner"]), "lacks a right.*GRANTs")
    with App("project", database_url=urls["producer"]) as producer:
        with producer.engine.begin() as connection, pytest.raises(TaskQueuesError, match="GRANTs"):
            enqueue(connection, echo.s())

        world.sql(grants)
        cluster.env["TASKQUEUES_DATABASE_URL"] = urls["runner"]
        keyed = [effect.apply_async(["x"], key="k", dimensions={"os": "a"}) for _ in range(2)]
        summed = chord([add.s(1, 2), add.s(3, 4)], project.total.s()).delay()
        cluster.standard(), cluster.bot("b", "os=a"), cluster.beat()
        assert keyed[1].get(PATIENCE) == "x"
        assert add.apply_async((1, 2), task_id=keyed[0].id).get(PATIENCE) == 3
        assert summed.get(PATIENCE) == 10
        assert producer.jobs.log(keyed[0].id) == ""
        assert producer.jobs.emit("go")
        assert producer.jobs.emit("go", to=add.apply_async((1, 2), countdown=600).id)
        assert producer.jobs.emit("go", to=world.reach(add.delay(1, "x"), "failed").id)
    until(lambda: command("status", env=env["viewer"]).returncode == 0)
    assert command("jobs", "show", keyed[0].id, env=env["viewer"]).returncode == 0
    assert not any("lacks a right" in role.output() for role in cluster.roles)


def test_an_error_is_storable_in_any_encoding(postgres, redis, scratch, monkeypatch, configure):
    admin(postgres, f"CREATE DATABASE latin_{os.getpid()} TEMPLATE template0 ENCODING 'LATIN1'")
    configure(database_url=postgres.url(f"latin_{os.getpid()}"), broker_url=redis.url)
    monkeypatch.setenv("PROJECT_FOLDER", str(scratch))
    assert "encoding is LATIN1, not UTF8" in command("migrate").stderr
    with App("project") as app:
        result = project.raises.delay("5 €")
        [job] = drain(propagate=False)
        assert (job.state, job.attempts) == ("failed", 1)
        assert "Traceback" in job.error
        assert "ValueError: 5 \\u20ac" in job.error
        with pytest.raises(ValueError, match="5 €"):
            result.get()
        app.matcher.quarantine("b", "€")
        with pytest.raises(TaskQueuesError, match="use a UTF8 database"):
            echo.apply_async(task_id="€")


def test_errors_are_cut_and_results_have_a_limit(configure, request):
    configure(max_result_bytes=200_000)
    world = request.getfixturevalue("world")
    loud, large, fitting = (
        project.raises.delay("x", 5 * 10**6),
        echo.delay("x" * 200_000),
        echo.delay("x" * 190_000),
    )
    assert [job.state for job in drain(propagate=False)] == ["failed", "failed", "succeeded"]
    assert world.value("SELECT max(length(error || result)) FROM taskqueues.ended_jobs") < 70_000
    with pytest.raises(ValueError, match=r"^x+ \[\.\.\.\] x+$"):
        loud.get()
    assert "raise TASKQUEUES_MAX_RESULT_BYTES" in world.job(large).error
    assert len(fitting.get()[0][0]) == 190_000


def test_a_users_own_missing_table_is_the_users_own_error(app):
    class Missing(declarative_base()):
        __tablename__ = "missing"
        id = Column(Integer, primary_key=True)

    with pytest.raises(ProgrammingError, match='"missing" does not exist'):
        app.cursors.lock_run_and_roll_forward(
            "c", lambda run: run.session.add(Missing(id=1)), interval=60, timeout=60
        )
