"""Who is an outlier, and which queues can spare it. No I/O."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import Enum, auto

from taskqueues.matching.probation.evidence import Peer, PeerStreak
from taskqueues.matching.probation.streaks import UNIT_TRAIT, Streak
from taskqueues.model.resources import whole_units
from taskqueues.model.service import WHOLE_BOT, BotPart, units_in
from taskqueues.store.queries.evidence import GoodAttempt

# A run that is still going counts as a success once it has lasted this many times as long as the
# streak's failures took, and at least this many seconds.
_LONG_RUN_FACTOR, _SHORTEST_RUN = 3, 0.5
# If the others have shown nothing yet, a part with a new streak waits this long for them.
_EVIDENCE_WAIT = 2
RECENT_SECONDS = 60
# Where the others fail now and then, a short streak may be bad luck. It must be this many times
# longer.
_BAD_LUCK_FACTOR = 4

# A bot's node name, and the bot itself or one of its units.
_PartId = tuple[str, BotPart]


class Finding(Enum):
    OUTLIER = auto()
    # Most of the others fail too.
    ALL_ALIKE = auto()
    # The others will show in a moment.
    TOO_EARLY = auto()
    UNPROVEN = auto()


def judge(streak: Streak, crew: Sequence[Peer], runs: Sequence[GoodAttempt], after: int) -> Finding:
    """Compare a bot with the other bots of its queues, or a unit with the other units."""
    if streak.part == WHOLE_BOT and any(each.startswith(UNIT_TRAIT) for each in streak.traits):
        return Finding.UNPROVEN  # all of its failures were on one unit, which is judged instead
    peers = _peers(streak, crew)
    good = _good_runs(streak, runs)
    healthy = failing = broken = working = 0
    for peer, record in peers.items():
        good_ago = min(map(_evidence_age, good[peer]), default=math.inf)
        failed = record if record and _is_recent(record, streak) else None
        if failed and failed.failed_ago < good_ago:
            failing += 1
            if failed.failures >= after:
                broken += 1
            continue
        if good[peer]:
            working += 1
        if failed and streak.failures < _BAD_LUCK_FACTOR * after:
            failing += 1
        elif any(_overlaps(run, streak) for run in good[peer]):
            healthy += 1
    if broken > working:
        return Finding.ALL_ALIKE
    if healthy >= max(failing, 1) and not _may_be_healthy(streak, runs):
        return Finding.OUTLIER
    is_new = streak.full_ago < _EVIDENCE_WAIT
    return Finding.TOO_EARLY if peers and is_new and healthy >= failing else Finding.UNPROVEN


def can_spare(crew: Sequence[Peer], bot_id: str, part: BotPart) -> bool:
    """Say whether one queue can do without this part.

    At most half of its bots, or of its units, are spared: those that went on probation first. And
    some bot must be left that can run its jobs.
    """
    crew = [bot for bot in crew if has_enough(bot)]
    if part != WHOLE_BOT and not any(part.device in bot.wanted for bot in crew):
        return True
    waited = {
        (bot.id, each): _probation_ago(bot, each) for bot in crew for each in _parts(bot, part)
    }
    own = waited.pop((bot_id, part), None) or 0
    ahead = sum(ago is not None and ago >= own for ago in waited.values())
    if 2 * (ahead + 1) > len(waited) + 1:
        return False
    for bot in crew:
        out = {BotPart(x.device, x.unit) for x in bot.streaks if x.probation_ago is not None}
        if bot.id == bot_id:
            out.add(part)
        if WHOLE_BOT not in out and has_enough(bot, out):
            return True
    return False


def _peers(streak: Streak, crew: Sequence[Peer]) -> dict[_PartId, PeerStreak | None]:
    """Return the others that are in service, each with its own streak."""
    peers = {
        (bot.node, part): _record(bot, part)
        for bot in crew
        for part in _parts(bot, streak.part)
        if _probation_ago(bot, part) is None
    }
    peers.pop((streak.node, streak.part), None)
    return peers


def _good_runs(streak: Streak, runs: Sequence[GoodAttempt]) -> dict[_PartId, list[GoodAttempt]]:
    long_enough = max(_LONG_RUN_FACTOR * statistics.median(streak.seconds), _SHORTEST_RUN)
    good = defaultdict(list)
    for run in runs:
        if run.is_alike and (run.succeeded_ago is not None or run.began_ago >= long_enough):
            for part in (WHOLE_BOT, *units_in(run.devices)):
                good[run.node, part].append(run)
    return good


def _evidence_age(run: GoodAttempt) -> float:
    return run.began_ago if run.succeeded_ago is None else run.succeeded_ago


def _is_recent(record: PeerStreak, streak: Streak) -> bool:
    is_shared = not set(record.queues).isdisjoint(streak.queues)
    return is_shared and record.failed_ago < streak.began_ago + RECENT_SECONDS


def _overlaps(run: GoodAttempt, streak: Streak) -> bool:
    """A success from before an outage, or from after it, says nothing against the streak."""
    began_in_time = run.began_ago > streak.failed_ago - _EVIDENCE_WAIT
    return began_in_time and (run.succeeded_ago or 0) < streak.began_ago


def _may_be_healthy(streak: Streak, runs: Sequence[GoodAttempt]) -> bool:
    """Say whether it has a run going that began after its last failure, or is on another unit."""
    own = [run for run in runs if run.node == streak.node and run.succeeded_ago is None]
    if streak.part != WHOLE_BOT:
        return any(streak.part in units_in(run.devices) for run in own)
    return any(run.devices or run.began_ago < streak.failed_ago for run in own)


def _parts(bot: Peer, like: BotPart) -> list[BotPart]:
    return [WHOLE_BOT] if like == WHOLE_BOT else _units(bot, like.device)


def _units(bot: Peer, device: str) -> list[BotPart]:
    units = (BotPart(device, unit) for unit in bot.devices.get(device, ()))
    return [unit for unit in units if unit.label not in bot.quarantined]


def has_enough(bot: Peer, without: Iterable[BotPart] = ()) -> bool:
    """Say whether it has the units for one of the queue's jobs, apart from quarantined ones."""
    return all(
        len(set(_units(bot, device)).difference(without)) >= whole_units(amount)
        for device, amount in bot.wanted.items()
        if device in bot.devices
    )


def _record(bot: Peer, part: BotPart) -> PeerStreak | None:
    return next((each for each in bot.streaks if (each.device, each.unit) == part), None)


def _probation_ago(bot: Peer, part: BotPart) -> float | None:
    """A unit is also out of service while its whole bot is."""
    records = filter(None, (_record(bot, part), _record(bot, WHOLE_BOT)))
    return next((each.probation_ago for each in records if each.probation_ago is not None), None)
