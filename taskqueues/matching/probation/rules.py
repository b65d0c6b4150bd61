"""The rules of probation: whether a part is to blame for its failures, and if it can be spared.

A streak alone proves nothing, since a burst of bad input fails on a sound machine too. But the
parts take their jobs from the same queues. So during a burst, the next job that a peer takes is bad
as well, whereas beside a broken machine it is good. The evidence against a part is therefore the
jobs that its peers *began after one of its failures*, and did well at.

This module does no I/O. The package's docstring defines parts, streaks and peers.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from taskqueues.matching.probation.evidence import Peer, PeerStreak
from taskqueues.matching.probation.streaks import UNIT_TRAIT, Streak
from taskqueues.model.resources import whole_units
from taskqueues.model.service import WHOLE_BOT, BotPart, Restriction, units_in
from taskqueues.store.queries.evidence import GoodAttempt

# Probation needs this many failures after each of which a peer began a job that went well.
_CONFIRMATIONS = 3
# The seconds until a trial, by the number of failed trials that have counted.
TRIAL_WAITS = (10, 60, 180, 600, 1800)
# An attempt that is still running counts as a success once it has lasted this many times as long as
# the streak's median failure, and at least these many seconds. A part's own attempt must last
# longer than a peer's, or one slow start on a busy machine would end a probation.
_LONG_RUN_FACTOR, _SHORTEST_PEERS_RUN, _SHORTEST_OWN_RUN = 3, 0.5, 5
# The range of seconds for which a suspect may wait to see how a peer does with the next job.
_LEAST_PATIENCE, _MOST_PATIENCE = 2, 10
# A peer's failure counts if it was at most this many seconds before the part's latest failures.
RECENT_SECONDS = 60
# A streak is *long* at this many times the threshold. A shorter one may be bad luck.
_LONG_STREAK_FACTOR = 4
# After each failure of a long streak, a suspect pauses for this many seconds. See `_pause`.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 30

# A bot's node name, and the bot itself or one of its units.
_PartId = tuple[str, BotPart]


class Finding(NamedTuple):
    """What the comparison of a part with its peers shows."""

    # True if the failures are explained without the part. That ends a probation.
    is_cleared: bool = False
    # True if the part has peers, and at least half of them show no trouble.
    is_suspect: bool = False
    # For each failure, newest first: whether a peer began a job that went well after that failure
    # began, and before the next one did.
    confirmed: Sequence[bool] = ()
    # True if the part is running a job that may yet end its streak.
    may_recover: bool = False
    # The seconds for which the part should pause after a failure, while there is no proof.
    pause: float = 0
    # The seconds for which it is worth waiting for a peer to take its next job.
    patience: float = _LEAST_PATIENCE

    @property
    def is_to_blame(self) -> bool:
        return self.is_suspect and sum(self.confirmed) >= _CONFIRMATIONS and not self.may_recover

    @property
    def has_failed_again(self) -> bool:
        """True if a peer took a good job between the part's last two failures."""
        return any(self.confirmed[1:2])


def judge(streak: Streak, crew: Sequence[Peer], runs: Sequence[GoodAttempt], after: int) -> Finding:
    """Compare a bot with the other bots of its queues, or a unit with the other units.

    `crew` has the live bots of the streak's queues, and `after` is the setting `probation_after`.
    """
    if streak.part == WHOLE_BOT and any(each.startswith(UNIT_TRAIT) for each in streak.traits):
        return Finding()  # all of its failures were on one unit, which is judged instead
    peers, own = _peers(streak, crew), _own_runs(streak, runs)
    counted = _counted_failures(streak, peers.values(), own, after)
    # The row keeps only the latest failures. The older ones are taken to be like those.
    failures = streak.failures * len(counted) // len(set(streak.jobs))
    if failures < after:
        return Finding(is_cleared=True)

    good = _good_runs(streak, runs)
    # A peer's failure cancels all that it did well before, since the input is bad now and then.
    good_starts: list[float] = []
    since = max(counted[:after]) + RECENT_SECONDS
    broken = troubled = 0
    for peer, record in peers.items():
        if not record or record.failed_ago > since or set(record.queues).isdisjoint(streak.queues):
            good_starts += [run.began_ago for run in good[peer]]
            continue
        later = [run for run in good[peer] if _evidence_age(run) < record.failed_ago]
        good_starts += [run.began_ago for run in later]
        broken += record.failures >= after and not later
        # Any failure of a peer explains a short streak. A long one needs a streak there too.
        is_short = failures < _LONG_STREAK_FACTOR * after
        had_streak = record.failures >= after or record.full_ago < since
        troubled += is_short or (had_streak and len(later) < after)
    if 2 * broken > len(peers):
        return Finding(is_cleared=True)
    peers_good = [run for peer in peers for run in good[peer]]
    return Finding(
        is_suspect=bool(peers) and 2 * troubled <= len(peers),
        confirmed=[
            any(newer < began < older for began in good_starts)
            for newer, older in pairwise([-math.inf, *counted])
        ],
        may_recover=any(run.devices or run.began_ago < streak.failed_ago for run in own),
        # If the peers run only other kinds of job, nothing suggests that this kind can succeed.
        pause=_pause(streak, failures, after) if peers_good else 0,
        patience=_patience(peers_good),
    )


def restriction_of_suspect(streak: Streak, finding: Finding) -> Restriction | None:
    """Return how to hold back a part that is not on probation, while the evidence comes in.

    At the threshold it waits for a peer to take a job. If that goes well it gets one job, and if it
    fails that one too, it waits again. If no peer takes a job in time, it goes on.
    """
    if not finding.is_suspect:
        return None
    peer_did_well = finding.confirmed[0]
    is_awaiting_peer = not peer_did_well and (
        streak.full_ago < finding.patience
        or (finding.has_failed_again and streak.failed_ago < finding.patience)
    )
    pause_left = finding.pause - streak.failed_ago
    if is_awaiting_peer or pause_left > 0:
        return Restriction(is_brief=pause_left < 1)
    # This must run out, because a restricted part takes no retries, which may be all that is left.
    if (peer_did_well or finding.pause) and pause_left > -2 * finding.patience:
        return Restriction(trial_is_due=not finding.may_recover)
    return None


def after_failed_trial(streak: Streak, finding: Finding) -> tuple[int, float]:
    """Return the number of failed trials that count, and the seconds until the next one.

    A trial counts only if a peer has taken a good job since the failure before it. Otherwise it may
    be a bad input, and nobody else may be serving the queue. Until one has counted, the part then
    goes on at the pace of a suspect.
    """
    trials = streak.trials + finding.has_failed_again
    return trials, TRIAL_WAITS[min(trials, len(TRIAL_WAITS) - 1)] if trials else finding.pause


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


def _own_runs(streak: Streak, runs: Sequence[GoodAttempt]) -> list[GoodAttempt]:
    """Return the attempts that the part is running."""
    return [
        run
        for run in runs
        if run.node == streak.node
        and run.succeeded_ago is None
        and streak.part in (WHOLE_BOT, *units_in(run.devices))
    ]


def _counted_failures(
    streak: Streak, peers: Iterable[PeerStreak | None], own: Sequence[GoodAttempt], after: int
) -> list[float]:
    """Return how long ago each job began that counts against the part, newest first.

    A job does not count if it has failed on a peer too, unless that peer fails everything. Nor does
    it if the part has since begun a long job that is going well.
    """
    excused = {job for peer in peers if peer and peer.failures < after for job in peer.shared_jobs}
    long_enough = _long_enough(streak, _SHORTEST_OWN_RUN)
    sound_ago = min((x.began_ago for x in own if x.began_ago >= long_enough), default=math.inf)
    latest: dict[str, float] = {}
    for job, began_ago in zip(streak.jobs, streak.starts_ago, strict=True):
        if job not in excused and began_ago < sound_ago:
            latest.setdefault(job, began_ago)
    return sorted(latest.values())


def _good_runs(streak: Streak, runs: Sequence[GoodAttempt]) -> dict[_PartId, list[GoodAttempt]]:
    """Return each part's attempts at similar jobs that succeeded, or have run long enough."""
    long_enough = _long_enough(streak, _SHORTEST_PEERS_RUN)
    good = defaultdict(list)
    for run in runs:
        if run.is_alike and (run.succeeded_ago is not None or run.began_ago >= long_enough):
            for part in (WHOLE_BOT, *units_in(run.devices)):
                good[run.node, part].append(run)
    return good


def _long_enough(streak: Streak, shortest: float) -> float:
    return max(_LONG_RUN_FACTOR * statistics.median(streak.seconds), shortest)


def _evidence_age(run: GoodAttempt) -> float:
    """Return the seconds since the attempt succeeded, or since it began if it is still running."""
    return run.began_ago if run.succeeded_ago is None else run.succeeded_ago


def _patience(good: Iterable[GoodAttempt]) -> float:
    """Return a second more than the peers' recent jobs took, leaving out those that took long."""
    waits = (run.began_ago - run.succeeded_ago + 1 for run in good if run.succeeded_ago is not None)
    return max([_LEAST_PATIENCE, *(wait for wait in waits if wait <= _MOST_PATIENCE)])


def _pause(streak: Streak, failures: int, after: int) -> float:
    """Return the seconds for which a suspect pauses after a failure.

    While the peers are busy, a broken machine looks just like a burst of bad input. The pause
    doubles with every 10 failures (by default), so that a burst of 50 is through in seconds, but a
    broken machine cannot empty a long queue.
    """
    if (extra := failures - _LONG_STREAK_FACTOR * after) < 0:
        return 0
    pause = min(_FIRST_PAUSE * 2 ** min(extra / (2 * after), 16), _LONGEST_PAUSE)
    # A pause also limits a bot to one job at a time. If its failures are slow, a short pause is not
    # worth that.
    return pause if pause > min(statistics.median(streak.seconds), 1) else 0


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
