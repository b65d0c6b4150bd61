"""A project's own Alembic, on the database that it shares with the library."""

import re

import pytest
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.runtime.environment import EnvironmentContext
from sqlalchemy import MetaData
from sqlalchemy.exc import DBAPIError

from tests.support import ROOT


def test_the_documented_snippet_keeps_our_tables_from_being_dropped(app):
    guide = (ROOT / "docs/deployment.md").read_text()
    [snippet] = re.findall(r"```python\n(def include_name.*?)```", guide, re.DOTALL)

    def schemas_of_dropped_tables(code):
        context, metadata = EnvironmentContext(Config(), None), MetaData()
        with app.engine.connect() as connection:
            exec(code, {"context": context, "connection": connection, "target_metadata": metadata})
            changes = compare_metadata(context.get_context(), metadata)
        return {change[1].schema for change in changes if change[0] == "remove_table"}

    assert schemas_of_dropped_tables(snippet) == {None}
    without = snippet.replace("include_name=include_name,", "")
    assert schemas_of_dropped_tables(without) == {None, "taskqueues"}


def test_a_migration_that_would_drop_the_jobs_fails(app, world):
    for table in ("payloads", "live_jobs", "ended_jobs"):
        with pytest.raises(DBAPIError, match="other objects depend on it"):
            world.sql(f"DROP TABLE taskqueues.{table}")
