"""The ledger of workflows as functions, and the emitting of their events.

A function follows a plan of calls, sleeps and waits. Its step number n comes before its part
number n, and writes down what the part before it returned.
"""

import random
import threading
import uuid
from contextlib import suppress
from enum import StrEnum

from sqlalchemy import Connection, text
from sqlalchemy.exc import DBAPIError

from taskqueues import App, TaskQueuesError


class Timing(StrEnum):
    """When an event is committed, relative to the wait for it."""

    BEFORE = "before"
    DURING = "during"
    RACE = "race"
    NEVER = "never"


# How long a function takes to unwind from a wait. Its job is not yet suspended in that time.
UNWIND_SECONDS = 0.05
# The numbers of the rows that a function writes before its plan.
OUTSIDE_A_STEP, BOOKED_OR_REFUNDED = -2, -3
_ROLLED_BACK = "rolled back"

LEDGER = """
    CREATE TABLE chaos_parts (label text, number int, event text, timing text, seconds float8);
    CREATE TABLE chaos_function_steps (
        label text, number int, got text, at timestamptz DEFAULT clock_timestamp());
    CREATE TABLE chaos_emits (event text, value text, at timestamptz DEFAULT clock_timestamp())
"""
PART = text("INSERT INTO chaos_parts VALUES (:label, :number, :event, :timing, :seconds)")
STEP = text("INSERT INTO chaos_function_steps VALUES (:label, :number, :got)")
_EMIT = text("INSERT INTO chaos_emits VALUES (:event, :value)")
# An emitter that is frozen or cut off must not hold up the next one for the rest of the run.
_IMPATIENT = text("SET LOCAL idle_in_transaction_session_timeout = '5s'")
# This includes the races whose emitter died with its worker.
_OWED = text(f"""
    SELECT DISTINCT event FROM chaos_parts JOIN chaos_function_steps USING (label, number)
    WHERE timing IN ('{Timing.DURING}', '{Timing.RACE}') AND at < now() - interval '1 second'
        AND NOT EXISTS (SELECT FROM chaos_emits WHERE event = chaos_parts.event)
""")
_COUNTS = text(f"""
    WITH steps AS (
        SELECT label, number, count(*) AS times, min(at) AS at, min(got) AS got
        FROM chaos_function_steps GROUP BY label, number),
    emitted AS (SELECT DISTINCT ON (event) event, value FROM chaos_emits ORDER BY event, at)
    SELECT (SELECT count(*) FROM steps WHERE times > 1) AS "steps committed twice",
        (SELECT count(*) FROM (
            SELECT FROM chaos_effects GROUP BY label HAVING count(DISTINCT job_id) > 1) AS twice
        ) AS "calls sent twice",
        count(*) FILTER (WHERE earlier.at IS NOT NULL AND value IS NOT NULL
            AND later.got IS DISTINCT FROM value) AS "events missed",
        count(*) FILTER (WHERE later.got = '{_ROLLED_BACK}') AS "ran though rolled back",
        count(*) FILTER (WHERE later.at < earlier.at + seconds * interval '1 second') AS early,
        count(*) FILTER (WHERE (earlier.at IS NULL OR later.at IS NULL)
            AND part.label IN (SELECT label FROM chaos_effects)) AS lost
    FROM chaos_parts AS part LEFT JOIN emitted USING (event)
        LEFT JOIN steps AS earlier ON (earlier.label, earlier.number) = (part.label, part.number)
        LEFT JOIN steps AS later ON (later.label, later.number) = (part.label, part.number + 1)
""")
_DONE = text("""
    SELECT count(DISTINCT label) AS functions, count(*) + count(DISTINCT label) AS steps,
        count(*) FILTER (WHERE event IS NULL AND seconds IS NULL) AS calls, count(event) AS waits
    FROM chaos_parts WHERE label IN (SELECT label FROM chaos_effects)
""")


def emit(app: App, connection: Connection, event: str) -> None:
    """Emit a value that no other emit has, and note it, in the connection's transaction."""
    value = uuid.uuid4().hex
    app.jobs.emit(event, value, session=connection)
    connection.execute(_EMIT, {"event": event, "value": value})


def emit_and_roll_back(app: App, event: str) -> None:
    with app.engine.connect() as connection:
        connection.execute(_IMPATIENT)
        app.jobs.emit(event, _ROLLED_BACK, session=connection)
        connection.rollback()


def emit_owed(app: App) -> None:
    """Emit the events for which a function has been waiting for a second."""
    with app.engine.connect() as connection:
        owed = connection.scalars(_OWED).all()
    for event in owed:
        _try_to_emit(app, event)


def emit_in_a_moment(app: App, event: str) -> None:
    """Aim at the time in which the function begins its wait and its job is suspended."""
    timer = threading.Timer(random.uniform(0, UNWIND_SECONDS), _try_to_emit, (app, event))
    timer.daemon = True
    timer.start()


def count(connection: Connection) -> dict[str, int]:
    return dict(connection.execute(_COUNTS).one()._mapping)


def summary(connection: Connection) -> str:
    done = connection.execute(_DONE).one()
    return (
        f"{done.functions:,} functions finished, with {done.steps:,} steps, "
        f"{done.calls:,} calls and {done.waits:,} waits for an event"
    )


def _try_to_emit(app: App, event: str) -> None:
    with suppress(DBAPIError, TaskQueuesError):  # committed or not, the ledger agrees
        if random.random() < 0.3:
            emit_and_roll_back(app, event)
        with app.engine.begin() as connection:
            connection.execute(_IMPATIENT)
            emit(app, connection, event)
