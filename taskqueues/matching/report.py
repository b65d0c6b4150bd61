"""Read-only queries on queues and bots, for the command line, the dashboard and `explain`.

A bot is *silent* if it has missed a few polls, and *dead* once it has not been seen for
`bot_timeout_seconds`. A silent bot still counts as live. The package's docstring defines pairs and
flat sets.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple, TypedDict

from sqlalchemy import text

from taskqueues.db.sql import Sql
from taskqueues.errors import NotFound
from taskqueues.matching.bot_filter import BotFilter
from taskqueues.matching.criteria import (
    ALIVE,
    DRAINING,
    HAS,
    IS_CAPACITY,
    MATCHES,
    QUARANTINED,
    has_any_of,
)
from taskqueues.matching.identity import Needs
from taskqueues.matching.out_of_service import IS_LISTED_PROBATION, OutOfServiceRow, out_of_service
from taskqueues.matching.queues import SERVED
from taskqueues.matching.satisfies import meets
from taskqueues.model.comparisons import ONLY_FOR, RESOURCE
from taskqueues.model.dimensions import Normalised, bot_dimensions_to_flat
from taskqueues.model.near_miss import hint
from taskqueues.model.resources import Amounts, amounts_in, as_dimensions, as_numbers
from taskqueues.model.text import show
from taskqueues.settings import Settings
from taskqueues.store.queries import runs

BOT_COUNT_LIMIT = 100
_VOCABULARY_SAMPLE = 5000
_NOT_DIMENSIONS = ("id:", RESOURCE, ONLY_FOR)

_STATE = f"""CASE WHEN {QUARANTINED} THEN 'quarantined' WHEN NOT {ALIVE} THEN 'dead'
    WHEN {DRAINING} THEN 'draining' ELSE 'live' END
"""

_PROBATIONS = f"SELECT FROM taskqueues.streaks AS streak WHERE {IS_LISTED_PROBATION}"
_IS_ON_PROBATION = f"EXISTS ({_PROBATIONS} AND streak.device = '')"
_IS_REMOTE = "coalesce(owner ^@ 'token ', false)"

# The seconds since `seen_at`, or NULL if that is no more than `:quiet`.
_SILENCE = """nullif(
    greatest(date_part('epoch', taskqueues.now() - {seen_at}), :quiet), :quiet)
"""

_QUEUES = text(f"""SET LOCAL jit = off;
    SELECT name, number, dimensions, {SERVED} AS served FROM taskqueues.queues AS queue
""")
_BOTS_OF = text(f"""SET LOCAL jit = off;
    SELECT name, ARRAY(
        SELECT bot.id FROM taskqueues.matches JOIN taskqueues.bots AS bot ON bot.id = bot_id
        WHERE queue_id = queue.id AND {IS_CAPACITY} LIMIT {BOT_COUNT_LIMIT}) AS bots
    FROM taskqueues.queues AS queue WHERE name = ANY(:names) AND scanned
""")
# A quarantine stays when its bot's row is deleted. Such a bot is listed with only its id.
_LISTED = """
    SELECT id, node, pairs, devices, owner, draining_owner, seen_at,
        rescan_reason, rescan_enqueued_at, rescan_finished_at
    FROM taskqueues.bots
    UNION ALL
    SELECT bot_id, NULL, ARRAY['id:' || bot_id], NULL, NULL, NULL, NULL, NULL, NULL, NULL
    FROM taskqueues.quarantines
    WHERE unit = '' AND NOT EXISTS (SELECT FROM taskqueues.bots WHERE id = bot_id)
"""
_BOTS = f"""
    SELECT id, node, {_STATE} AS state, seen_at, {DRAINING} AND {ALIVE} AS draining,
        {_SILENCE.format(seen_at="seen_at")} AS silent_seconds,
        (SELECT count(*) FROM taskqueues.matches WHERE bot_id = bot.id) AS queues,
        (SELECT reason FROM taskqueues.quarantines WHERE bot_id = bot.id AND unit = '')
            AS quarantine_reason,
        rescan_reason, rescan_enqueued_at, rescan_finished_at,
        coalesce(devices, '{{{{}}}}') AS devices, {_IS_REMOTE} AS remote,
        (SELECT json_object_agg(key, has ORDER BY first) FROM (
            SELECT split_part(pair, ':', 1) AS key, min(pair) AS first,
                array_agg(substr(pair, strpos(pair, ':') + 1) ORDER BY pair) AS has
            FROM unnest(pairs) AS pair WHERE NOT pair ^@ 'id:' GROUP BY 1) AS keys) AS dimensions
    FROM (
        SELECT * FROM ({_LISTED}) AS bot WHERE {{which}} ORDER BY id LIMIT :limit OFFSET :offset
    ) AS bot ORDER BY id
"""
_CAPACITY = f"SELECT id, node, pairs FROM taskqueues.bots AS bot WHERE {{which}} AND {IS_CAPACITY}"
_SILENCE_OF_ALL = f"""
    SELECT {_SILENCE.format(seen_at="max(seen_at)")} FROM taskqueues.bots AS bot
    WHERE {{which}} AND {IS_CAPACITY}
"""
_IS_SILENT = f"{ALIVE} AND seen_at < taskqueues.now() - :quiet * interval '1 second'"
BOT_STATES = {
    "live": f"{IS_CAPACITY} AND NOT {_IS_ON_PROBATION}",
    # The bot itself, or any of its units.
    "probation": f"EXISTS ({_PROBATIONS})",
    "silent": _IS_SILENT,
    "draining": f"{ALIVE} AND {DRAINING}",
    "quarantined": QUARANTINED,
    "dead": f"NOT {ALIVE}",
    "remote": _IS_REMOTE,
}
_COUNT_LISTED = f"SELECT count(*) FROM ({_LISTED}) AS bot WHERE {{which}}"
_IDS = text(f"SELECT id FROM ({_LISTED}) AS bot LIMIT {_VOCABULARY_SAMPLE}")
_ID_OF = text("SELECT id FROM taskqueues.bots WHERE node = :node LIMIT 1")
_SILENT = text(f"""
    SELECT id, {_SILENCE.format(seen_at="seen_at")} FROM taskqueues.bots AS bot
    WHERE id = ANY(:ids) AND {_IS_SILENT} ORDER BY id
""")
_AMISS = text(f"""
    SELECT 'silent', count(*) FROM taskqueues.bots AS bot WHERE {_IS_SILENT}
    UNION ALL SELECT 'draining', count(*) FROM taskqueues.bots AS bot WHERE {ALIVE} AND {DRAINING}
    UNION ALL SELECT 'quarantined', count(*) FROM taskqueues.quarantines WHERE unit = ''
""")
_QUEUES_OF = text("""
    SELECT name, number, dimensions, true AS served
    FROM taskqueues.matches JOIN taskqueues.queues ON id = queue_id
    WHERE bot_id = :bot_id ORDER BY name LIMIT :limit OFFSET :offset
""")
_BY_POOL = text(f"""
    SELECT substr(pair, 6) AS pool, count(*) AS bots
    FROM taskqueues.bots AS bot, unnest(pairs) AS pair
    WHERE {IS_CAPACITY} AND pair ^@ 'pool:' GROUP BY 1
    UNION ALL SELECT '', count(*) FROM taskqueues.bots AS bot WHERE {IS_CAPACITY}
""")
_NEAREST = f"""
    SELECT id, pairs, CASE WHEN {_IS_ON_PROBATION} THEN 'probation' ELSE {_STATE} END AS state
    FROM (
        SELECT * FROM taskqueues.bots AS bot ORDER BY {{score}} DESC, seen_at DESC LIMIT :limit
    ) AS bot
    ORDER BY {{score}} DESC, id
"""
_VOCABULARY = text(f"""
    SELECT DISTINCT unnest(pairs) FROM (
        SELECT pairs FROM taskqueues.bots ORDER BY seen_at DESC LIMIT {_VOCABULARY_SAMPLE}) AS bot
""")
_COUNT = f"SELECT count(*) FROM taskqueues.bots AS bot WHERE {{which}} AND {ALIVE}"
_KEEPING = f"""
    SELECT bot.id, node, pairs, kept_for AS queue, resources AS wanted
    FROM taskqueues.bots AS bot JOIN taskqueues.queues ON name = kept_for
    WHERE {{which}} AND {IS_CAPACITY} AND kept_for <> :queue AND resources ?| :names
    ORDER BY bot.id LIMIT {BOT_COUNT_LIMIT}
"""
_WANTS = text("SELECT name, resources FROM taskqueues.queues WHERE resources IS NOT NULL")
# A bot's pairs are sorted, and those of resources start with '#'. So `pairs[1] < '$'` cheaply skips
# most of the bots that have none.
_RESOURCES = text(f"""
    SELECT substr(split_part(pair, ':', 1), 2), sum(CAST(split_part(pair, ':', 2) AS float8))
    FROM taskqueues.bots AS bot, unnest(pairs) AS pair
    WHERE pairs[1] < '$' AND pair ^@ '{RESOURCE}' AND {IS_CAPACITY} GROUP BY 1
""")


class KnownQueue(NamedTuple):
    name: str
    number: int
    dimensions: Normalised
    served: bool


class LiveBot(NamedTuple):
    id: str
    node: str | None
    pairs: list[str]


class KeepingBot(NamedTuple):
    id: str
    node: str | None
    pairs: list[str]
    # The queue for which the bot is reserving resources, and the amounts that one of its jobs
    # needs.
    queue: str
    wanted: Amounts


class Candidate(NamedTuple):
    id: str
    pairs: list[str]
    state: str


class ListedBot(TypedDict):
    id: str
    node: str | None
    state: str
    # None for a quarantined bot whose worker has stopped.
    seen_at: datetime | None
    # Its worker is shutting down. `state` says so too, unless it is also quarantined.
    draining: bool
    # Seconds since it was last seen, or None unless it has missed its polls.
    silent_seconds: float | None
    queues: int
    quarantine_reason: str | None
    # A sentence for its probation, and for each unit that is on probation or quarantined.
    out_of_service: list[str]
    on_probation: bool
    units_on_probation: list[str]
    rescan_reason: str | None
    rescan_enqueued_at: datetime | None
    rescan_finished_at: datetime | None
    dimensions: Normalised
    resources: dict[str, float]
    in_use: dict[str, float]
    only_for: list[str]
    # The units of each of its devices.
    devices: dict[str, list[str]]
    # It works through a gateway.
    remote: bool
    # How many jobs it runs, and how many cancelled ones have yet to stop.
    running: int
    stopping: int


def has_room(bot: LiveBot | KeepingBot, in_use: Mapping[str, Amounts], wanted: Amounts) -> bool:
    """Say whether the bot has `wanted` free now. `in_use` comes from `FleetReport.in_use`."""
    used = in_use.get(bot.node or "", {})
    after = as_dimensions({name: used.get(name, 0) + wanted[name] for name in wanted}, ">=")
    return meets(bot.pairs, bot_dimensions_to_flat(after))


class FleetReport:
    def __init__(self, sql: Sql, settings: Settings) -> None:
        self._sql = sql
        self._settings = settings
        quiet = settings.bot_silent_seconds
        self._alive = {"bot_timeout": settings.bot_timeout_seconds, "quiet": quiet}

    def queues(self) -> list[KnownQueue]:
        return self._sql.rows(KnownQueue, _QUEUES, **self._alive)

    def bots_of(self, wanted: Sequence[Needs]) -> dict[str, list[str]]:
        """Return, by queue name, up to BOT_COUNT_LIMIT of the live bots that serve each."""
        params = {"names": [needs.name for needs in wanted], **self._alive}
        found = self._sql.mapping(dict[str, list[str]], _BOTS_OF, **params)
        for needs in wanted:
            if needs.name not in found:
                found[needs.name] = [bot.id for bot in self.having(needs.flats, BOT_COUNT_LIMIT)]
        return found

    def having(
        self, flats: Sequence[list[str]], limit: int | None = None, how: str = MATCHES
    ) -> list[LiveBot]:
        """Return the live bots that match any of the flat sets."""
        which, params = has_any_of(flats, how)
        statement = text(_CAPACITY.format(which=which) + " LIMIT :limit")
        return self._sql.rows(LiveBot, statement, limit=limit, **params, **self._alive)

    def count_bots(self, wanted: BotFilter) -> int:
        which, params = wanted.condition(BOT_STATES)
        statement = text(_COUNT_LISTED.format(which=which))
        return self._sql.values(int, statement, **params, **self._alive)[0]

    def bots(self, wanted: BotFilter, limit: int | None = None, offset: int = 0) -> list[ListedBot]:
        which, params = wanted.condition(BOT_STATES)
        params.update(self._alive, limit=limit, offset=offset)
        found = self._sql.rows(ListedBot, text(_BOTS.format(which=which)), **params)
        in_use = self.in_use() if any(amounts_in(bot["dimensions"] or {}) for bot in found) else {}
        counts = runs.count_by_worker(self._sql, [bot["node"] for bot in found if bot["node"]])
        for bot in found:
            has = bot["dimensions"] or {}
            bot["running"], bot["stopping"] = counts.get(bot["node"] or "", (0, 0))
            bot["resources"], bot["only_for"] = as_numbers(amounts_in(has)), has.pop(ONLY_FOR, [])
            bot["in_use"] = as_numbers(in_use.get(bot["node"] or "", {}))
            bot["dimensions"] = {k: v for k, v in has.items() if not k.startswith(RESOURCE)}
        restricted = self.out_of_service([bot["id"] for bot in found])
        for bot in found:
            own = [each for each in restricted if each.bot == bot["id"]]
            devices = [each.device for each in own if each.is_on_probation]
            bot["out_of_service"] = list(map(str, own))
            bot["on_probation"] = None in devices
            bot["units_on_probation"] = list(filter(None, devices))
        return found

    def out_of_service(self, bot_ids: Sequence[str] | None = None) -> list[OutOfServiceRow]:
        return out_of_service(self._sql, self._settings, bot_ids)

    def in_use(self) -> dict[str, Amounts]:
        """Return the resources that running and stopping jobs hold, by worker node name."""
        wants = self._sql.mapping(dict[str, Amounts], _WANTS)
        held: dict[str, Amounts] = {}
        for worker, queue, deliveries in runs.deliveries_by_worker(self._sql, wants):
            for name, amount in wants[queue].items():
                amounts = held.setdefault(worker, {})
                amounts[name] = amounts.get(name, 0) + amount * deliveries
        return held

    def keeping_from(self, needs: Needs) -> list[KeepingBot]:
        """Return the bots that have room for these needs, but reserve it for another queue."""
        if not (wanted := needs.resources):
            return []
        which, params = has_any_of(needs.flats)
        params.update(self._alive, queue=needs.name, names=list(wanted))
        found = self._sql.rows(KeepingBot, text(_KEEPING.format(which=which)), **params)
        in_use = self.in_use() if found else {}
        return [bot for bot in found if has_room(bot, in_use, wanted)]

    def resources(self) -> dict[str, float]:
        """Return the total of each resource over all live bots."""
        return self._sql.mapping(dict[str, float], _RESOURCES, **self._alive)

    def bot(self, bot_id: str) -> ListedBot:
        for bot in self.bots(BotFilter(id=bot_id)):
            return bot
        remedy = hint(bot_id, self.ids(), "see `taskqueues bots list`")
        raise NotFound(
            f"there is no bot {show(bot_id)} (if it has stopped, `taskqueues jobs list --worker` "
            f"finds its jobs); {remedy}"
        )

    def id_of(self, node: str) -> str | None:
        """Return the bot id of the worker with this node name, or None if it is not a bot."""
        return self._sql.value(str, _ID_OF, node=node)

    def ids(self) -> list[str]:
        """Return the ids of the listed bots; in a large fleet, only some."""
        return self._sql.values(str, _IDS)

    def queues_of(self, bot_id: str, limit: int, offset: int) -> list[KnownQueue]:
        return self._sql.rows(KnownQueue, _QUEUES_OF, bot_id=bot_id, limit=limit, offset=offset)

    def silence(self, flats: Sequence[list[str]]) -> float | None:
        """If all matching live bots are silent, return the seconds since one was last seen."""
        which, params = has_any_of(flats)
        statement = text(_SILENCE_OF_ALL.format(which=which))
        return self._sql.value(float, statement, **params, **self._alive)

    def silent_among(self, ids: Sequence[str]) -> dict[str, float]:
        """Return the silent bots among `ids`, each with the seconds since it was last seen."""
        return self._sql.mapping(dict[str, float], _SILENT, ids=list(ids), **self._alive)

    def count_amiss(self) -> dict[str, int]:
        """Count the silent, draining and quarantined bots. One bot can be in several counts."""
        return self._sql.mapping(dict[str, int], _AMISS, **self._alive)

    def count_live(self) -> tuple[int, dict[str, int]]:
        """Return the number of live bots, and their number in each pool."""
        by_pool = self._sql.mapping(dict[str, int], _BY_POOL, **self._alive)
        return by_pool.pop(""), by_pool

    def nearest(self, demands: Sequence[list[list[str]]], limit: int) -> list[Candidate]:
        """Return the bots that come closest to matching: those that meet the most `demands`.

        Each demand is a list of flat sets, and is met by a bot that has any one of them.
        """
        params: dict[str, object] = {}
        terms = []
        for number, flats in enumerate(demands):
            which, own = has_any_of(flats, HAS, f"demand{number}")
            terms.append(f"CAST({which} AS int)")
            params.update(own)
        score = " + ".join(terms)
        statement = text(_NEAREST.format(score=score))
        return self._sql.rows(Candidate, statement, limit=limit, **params, **self._alive)

    def vocabulary(self) -> list[str]:
        """Return the distinct pairs of the most recently seen bots."""
        return self._sql.values(str, _VOCABULARY)

    def typed_vocabulary(self) -> list[str]:
        """Return those bots' dimensions, other than ids, as a user types them: "os=mac"."""
        pairs = (pair for pair in self.vocabulary() if not pair.startswith(_NOT_DIMENSIONS))
        return sorted(pair.replace(":", "=", 1) for pair in pairs)

    def count_having(self, flats: Sequence[list[str]]) -> int:
        which, params = has_any_of(flats, HAS)
        return self._sql.values(int, text(_COUNT.format(which=which)), **params, **self._alive)[0]
