"""Reading an `Allowance`, the free capacity of every limit, from the database."""

from collections.abc import Callable, Collection

from sqlalchemy import text

from taskqueues.db.prepared import Prepared
from taskqueues.db.sql import BY_PROBES, Sql
from taskqueues.store.flow_control import limit_pauses
from taskqueues.store.flow_control.allowance import Allowance, BucketRoom, Rooms, UnderWay
from taskqueues.store.flow_control.flows import IS_GATED, RESERVED_SECONDS, Bucket
from taskqueues.store.lifecycle.transitions import QUEUED, is_in

_UNDER_WAY = Prepared(
    "under_way",
    f"""
    SELECT queue, priority, flow, CAST(count(*) AS int) AS jobs,
        queued_at > taskqueues.now() - :seconds * interval '1 second' AS is_fresh, refused
    FROM taskqueues.live_jobs WHERE {is_in(QUEUED)} AND {IS_GATED.format(flow="flow")}
    GROUP BY 1, 2, 3, 5, 6
    """,
    BY_PROBES,
    seconds="float8",
)
_AS_FULL = "concurrency, most_tokens, concurrency, per_second, most_tokens"
_LIMITS_SQL = f"""
    SELECT name, CAST(keys_version AS text), EXISTS (
        SELECT FROM taskqueues.limit_pauses WHERE name = limits.name AND ends_at > taskqueues.now()
    ), {_AS_FULL} FROM taskqueues.limits
"""
_LIMITS = Prepared("limits", _LIMITS_SQL)
_KEYS = text(f"SELECT key, {_AS_FULL} FROM taskqueues.key_limits WHERE name = :name")
_DRAWN_SQL = """
    SELECT name, key, room.* FROM (
        SELECT name, key FROM taskqueues.permits
        UNION SELECT name, key FROM taskqueues.buckets WHERE full_at > taskqueues.now()) AS bucket,
    taskqueues.room_in(name, key, taskqueues.now()) AS room
"""
_DRAWN = Prepared("drawn", _DRAWN_SQL)


class RoomReader:
    """Reads allowances. It caches the overrides for single keys, as there can be many thousands."""

    def __init__(self, sql: Sql, served: Callable[[Collection[str]], Collection[str]]) -> None:
        """`served` takes queue names, and returns those that have a live worker."""
        self._sql = sql
        self._served = served
        self._versions: dict[str, str | None] = {}
        self._overridden: dict[str, dict[str, BucketRoom]] = {}

    def read(self) -> Allowance:
        # Read the published jobs before the permits. A job that is claimed in between is then
        # counted twice, which is safe. In the other order it would be missed.
        under_way = self._sql.rows(UnderWay, _UNDER_WAY, seconds=RESERVED_SECONDS)
        full, any_paused = {}, False
        for name, version, is_paused, *room in self._sql.fetch(_LIMITS, {}).rows:
            full[name], any_paused = BucketRoom(*room), any_paused or is_paused
            if version != self._versions.get(name):
                rows = self._sql.fetch(_KEYS, {"name": name}).rows
                self._overridden[name] = {key: BucketRoom(*room) for key, *room in rows}
                self._versions[name] = version
        rows = self._sql.fetch(_DRAWN, {}).rows
        drawn = {Bucket(name, key): BucketRoom(*room) for name, key, *room in rows}
        pauses = limit_pauses.seconds_left(self._sql) if any_paused else {}
        refused = {each.queue for each in under_way if each.refused}
        rooms = Rooms(drawn, self._overridden, full, pauses)
        return Allowance(under_way, rooms, self._served(refused) if refused else ())
