"""The rules of probation: whether a part fails more than its peers, and whether it can be spared.

This module does no I/O. The package's docstring defines parts, streaks and peers.
"""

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

# An attempt that is still running counts as a success once it has lasted this many times as long as
# the streak's median failure, and at least this many seconds.
_LONG_RUN_FACTOR, _SHORTEST_RUN = 3, 0.5
# If the peers have no results yet, a part whose streak has just reached the threshold takes no jobs
# for up to this many seconds, while it waits for some.
_EVIDENCE_WAIT = 2
# A peer's failure counts if it was at most this many seconds before the streak began. The review of
# a probation reads this many seconds of successes.
RECENT_SECONDS = 60
# If a peer fails now and then too, a short streak may be bad luck. Such a peer counts as healthy
# only against a streak that is this many times as long as the threshold.
_BAD_LUCK_FACTOR = 4

# A bot's node name, and the bot itself or one of its units.
_PartId = tuple[str, BotPart]


class Finding(Enum):
    # The part fails while its peers succeed, so it belongs on probation.
    OUTLIER = auto()
    # Most of the peers fail too, so the part is not to blame.
    ALL_ALIKE = auto()
    # The peers have too few results yet. Ask again in a moment.
    TOO_EARLY = auto()
    # There is not enough evidence against the part, so it stays as it is.
    UNPROVEN = auto()


def judge(streak: Streak, crew: Sequence[Peer], runs: Sequence[GoodAttempt], after: int) -> Finding:
    """Compare a bot with the other bots of its queues, or a unit with the other units.

    `crew` has the live bots of the streak's queues, and `after` is the setting `probation_after`.
    The peers are counted in four overlapping groups:

    - failing: its latest result is a failure, or it has failed recently and the streak is short.
    - broken: its latest result is a failure, and its own streak has reached `after`.
    - working: its latest result is a success at a similar job.
    - healthy: it is not failing, and it did well at a similar job during the streak.
    """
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
    """Say whether a queue can do without this part. `crew` has the queue's live bots.

    At most half of the queue's bots, or of its units, may be out of service. If more are on
    probation, those that went on it first stay out. At least one bot must also be left that can run
    the queue's jobs.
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
    """Return the other bots, or units, that are in service, each with its streak or None."""
    peers = {
        (bot.node, part): _record(bot, part)
        for bot in crew
        for part in _parts(bot, streak.part)
        if _probation_ago(bot, part) is None
    }
    peers.pop((streak.node, streak.part), None)
    return peers


def _good_runs(streak: Streak, runs: Sequence[GoodAttempt]) -> dict[_PartId, list[GoodAttempt]]:
    """Return each part's attempts at similar jobs that succeeded, or have run long enough."""
    long_enough = max(_LONG_RUN_FACTOR * statistics.median(streak.seconds), _SHORTEST_RUN)
    good = defaultdict(list)
    for run in runs:
        if run.is_alike and (run.succeeded_ago is not None or run.began_ago >= long_enough):
            for part in (WHOLE_BOT, *units_in(run.devices)):
                good[run.node, part].append(run)
    return good


def _evidence_age(run: GoodAttempt) -> float:
    """Return the seconds since the attempt succeeded, or since it began if it is still running."""
    return run.began_ago if run.succeeded_ago is None else run.succeeded_ago


def _is_recent(record: PeerStreak, streak: Streak) -> bool:
    """Say whether a peer has failed in one of the streak's queues, at about the same time."""
    is_shared = not set(record.queues).isdisjoint(streak.queues)
    return is_shared and record.failed_ago < streak.began_ago + RECENT_SECONDS


def _overlaps(run: GoodAttempt, streak: Streak) -> bool:
    """Say whether a peer's attempt was running during the streak, or began just after it.

    If every bot failed during an outage, a success from before or after that outage does not show
    that the peer is any better.
    """
    began_in_time = run.began_ago > streak.failed_ago - _EVIDENCE_WAIT
    return began_in_time and (run.succeeded_ago or 0) < streak.began_ago


def _may_be_healthy(streak: Streak, runs: Sequence[GoodAttempt]) -> bool:
    """Say whether the part is running a job that may yet succeed, and so end its streak.

    For a unit, that is any job that holds it. For a bot, it is a job that holds some unit, or one
    that began after the bot's last failure.
    """
    own = [run for run in runs if run.node == streak.node and run.succeeded_ago is None]
    if streak.part != WHOLE_BOT:
        return any(streak.part in units_in(run.devices) for run in own)
    return any(run.devices or run.began_ago < streak.failed_ago for run in own)


def _parts(bot: Peer, like: BotPart) -> list[BotPart]:
    """Return the bot's parts that are of the same kind as `like`."""
    return [WHOLE_BOT] if like == WHOLE_BOT else _units(bot, like.device)


def _units(bot: Peer, device: str) -> list[BotPart]:
    units = (BotPart(device, unit) for unit in bot.devices.get(device, ()))
    return [unit for unit in units if unit.label not in bot.quarantined]


def has_enough(bot: Peer, without: Iterable[BotPart] = ()) -> bool:
    """Say whether the bot has enough units for one of the queue's jobs.

    Quarantined units do not count, and nor do those in `without`.
    """
    return all(
        len(set(_units(bot, device)).difference(without)) >= whole_units(amount)
        for device, amount in bot.wanted.items()
        if device in bot.devices
    )


def _record(bot: Peer, part: BotPart) -> PeerStreak | None:
    return next((each for each in bot.streaks if (each.device, each.unit) == part), None)


def _probation_ago(bot: Peer, part: BotPart) -> float | None:
    """Return the seconds since the part, or else its whole bot, went on probation, or None."""
    records = filter(None, (_record(bot, part), _record(bot, WHOLE_BOT)))
    return next((each.probation_ago for each in records if each.probation_ago is not None), None)
