from contextlib import closing
from pathlib import Path

import psycopg2
import pytest

REVISIONS = ["0003", "0007", "0015"]


@pytest.fixture(params=REVISIONS)
def revision(request):
    return request.param


@pytest.fixture
def record(revision):
    """The folder of what that release stored and printed."""
    return Path(__file__).parent / f"r{revision}"


@pytest.fixture
def database_url(make_database, record):
    """The dump's clock stands still at the moment that it was made."""
    url = make_database("template0")
    with closing(psycopg2.connect(url)) as connection, connection:
        connection.cursor().execute((record / "dump.sql").read_text())
    return url
