"""Print the measure that each line of input names. It runs on this checkout and the release's."""

import json
import statistics
import sys

from bench.speed import fleet, latency, ours
from bench.speed.rig import Rig, microseconds, rigged
from taskqueues import enqueue
from taskqueues.matching.identity import Bot

# The release has these two under private names.
_commit = getattr(latency, "commit", None) or vars(latency)["_commit"]
_milliseconds = getattr(latency, "milliseconds", None) or vars(latency)["_milliseconds"]

_BOTS = 50_000
_MATCH = f"""
    INSERT INTO taskqueues.matches
    SELECT 'bot' || bot, id
    FROM taskqueues.queues, CAST(dimensions -> 'rack' ->> 0 AS int) AS rack,
        generate_series(rack * {fleet._RACK}, (rack + 1) * {fleet._RACK} - 1) AS bot
    WHERE bot < {_BOTS}
"""


def _make_the_large_fleet(rig: Rig) -> None:
    """The matches are written in one statement, since the system's tasks would take minutes."""
    rig.stack.retire(list(rig.stack.roles))
    for number in range(_BOTS // 5):
        ours.app.matcher.assert_task(fleet._kind(number))
    rig.sql("TRUNCATE taskqueues.payloads, taskqueues.live_jobs CASCADE")
    rig.sql("UPDATE taskqueues.queues SET scanned = true")
    bots = (Bot.of(fleet._bot(number)) for number in range(_BOTS))
    rows = [{"id": bot.id, "pairs": bot.pairs, "digest": bot.digest} for bot in bots]
    with ours.app.engine.begin() as connection:
        connection.execute(fleet._ADD_BOTS, {"bots": json.dumps(rows)})
    rig.sql(_MATCH)
    rig.sql("VACUUM ANALYZE")
    rig.stack.relay()
    rig.stack.beat()
    rig.stack.system_worker()
    rig.stack.wait_ready()


def _measure(rig: Rig, name: str) -> float:
    if name.startswith("commit"):
        with rig.worker("--dimension=os=Linux"):
            found = _milliseconds(lambda n: _commit(n, {"os": "Linux"}), 100, 0.025)
        return float(statistics.median(found))
    if name.startswith("enqueue"):
        with ours.app.engine.connect() as connection:
            needs = fleet._kind(0)
            return microseconds(lambda _: enqueue(connection, ours.single.s(), dimensions=needs))
    bots = [fleet._bot(number * 31 % _BOTS) for number in range(1500)]
    for bot in bots:
        ours.app.matcher.assert_bot(bot)
    return microseconds(lambda number: ours.app.matcher.assert_bot(bots[number]))


if __name__ == "__main__":
    with rigged({"TASKQUEUES_BOT_TIMEOUT_SECONDS": "3600"}) as made:
        _make_the_large_fleet(made)
        for line in sys.stdin:
            print(_measure(made, line), flush=True)
