"""Quarantines: an operator takes a bot, or one of its units such as a phone, out of service."""

import time

from sqlalchemy import text

from taskqueues.db.sql import Sql
from taskqueues.errors import NotFound, TaskQueuesError
from taskqueues.model.service import WHOLE_BOT, BotPart, units_in
from taskqueues.model.text import show
from taskqueues.settings import Settings
from taskqueues.store.queries import runs

_PAUSE = 0.2
_MOST_RUNS = 1000
# Seconds for a poll to finish, and for a message that was fetched before it to be claimed.
_MARGIN = 1

_ADD = text("""
    INSERT INTO taskqueues.quarantines (bot_id, device, unit, reason)
    VALUES (:id, :device, :unit, :reason)
    ON CONFLICT (bot_id, device, unit) DO UPDATE SET reason = excluded.reason
""")
_REMOVE = text("""
    DELETE FROM taskqueues.quarantines
    WHERE (bot_id, device, unit) = (:id, :device, :unit) RETURNING 1
""")
_UNITS = text("SELECT device, unit FROM taskqueues.quarantines WHERE bot_id = :id AND unit <> ''")
_DEVICES = text("SELECT coalesce(devices, '{}') FROM taskqueues.bots WHERE id = :id")
_NODE = text("SELECT node FROM taskqueues.bots WHERE id = :id")


def part_of(device: object) -> BotPart:
    """Parse a unit such as "phone=3A1B". None stands for the whole bot."""
    if device is None:
        return WHOLE_BOT
    if isinstance(device, str) and device.isprintable():
        name, _, unit = map(str.strip, device.partition("="))
        if name and unit:
            return BotPart(name, unit)
    raise TaskQueuesError(f"the device is {show(device)}; name one unit, such as 'phone=3A1B'")


def add(sql: Sql, bot_id: str, unit: BotPart, reason: str) -> None:
    """Quarantine a bot or a unit. The unit's name is checked only if the bot is registered now."""
    devices = sql.value(dict[str, list[str]], _DEVICES, id=bot_id)
    if unit != WHOLE_BOT and devices is not None and unit not in (units := units_in(devices)):
        has = show(", ".join(each.label for each in units)) if units else "none"
        raise NotFound(f"bot {show(bot_id)} has no unit {show(unit.label)}; it has {has}")
    sql.execute(_ADD, id=bot_id, **unit._asdict(), reason=sql.storable(reason))


def remove(sql: Sql, bot_id: str, unit: BotPart) -> bool:
    return bool(sql.execute(_REMOVE, id=bot_id, **unit._asdict()))


def units_of(sql: Sql, bot_id: str) -> list[BotPart]:
    return sql.rows(BotPart, _UNITS, id=bot_id)


def wait_until_idle(sql: Sql, settings: Settings, bot_id: str, part: BotPart) -> None:
    """Block until the bot or the unit runs no job.

    The bot goes on taking jobs until its next poll tells it of the quarantine, so this first sleeps
    for one poll interval.
    """
    if node := sql.value(str, _NODE, id=bot_id):
        time.sleep(settings.bot_poll_seconds + _MARGIN)
        while any(
            part in (WHOLE_BOT, *units_in(run.devices))
            for run in runs.of_worker(sql, node, _MOST_RUNS)
        ):
            time.sleep(_PAUSE)
