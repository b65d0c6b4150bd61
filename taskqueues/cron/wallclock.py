"""Finds a cron expression's next time in a zone with daylight saving time.

cronsim steps through naive wall-clock times, and this module turns them into instants. What happens
when the clocks change depends on the expression:

- A fixed time, such as `30 2 * * *`, fires once. If 02:30 is skipped, it fires when the gap ends.
  If 02:30 occurs twice, it fires the first time.
- With a wildcard minute or hour, such as `*/10 * * * *`, it fires whenever the clock shows a
  matching time: not in a skipped hour, and in both passes of a repeated hour.
"""

from bisect import bisect_left
from datetime import UTC, datetime, timedelta, tzinfo

from cronsim import CronSim, CronSimError

from taskqueues.cron.fields import Fields

_SECOND = timedelta(seconds=1)


def next_match(fields: Fields, zone: tzinfo, now: datetime) -> datetime | None:
    """Return the first match strictly after `now`, in UTC."""
    now = now.astimezone(UTC)
    wall = _wall(now, zone)
    found = [_first_after(fields, zone, now, wall)]
    first, second = _instants(wall, zone)
    if now < second and first < second and not fields.has_fixed_time:
        # The clocks are about to go back, so wall times that have passed will come again.
        again = _wall(_clock_change(first, second, zone), zone)
        repeated = _next_wall(fields, again - _SECOND)
        if repeated is not None and repeated <= wall:
            found.append(_instants(repeated, zone)[1])
    return min(filter(None, found), default=None)


def _first_after(fields: Fields, zone: tzinfo, now: datetime, wall: datetime) -> datetime | None:
    while (match := _next_wall(fields, wall)) is not None:
        first, second = _instants(match, zone)
        if second < first:  # the clocks skip this time
            gap_end = _clock_change(second, first, zone)
            if fields.has_fixed_time:
                return gap_end
            wall = _wall(gap_end, zone) - _SECOND
        elif first > now:
            return first
        elif second > now and not fields.has_fixed_time:
            return second
        else:
            wall = match
    return None


def _next_wall(fields: Fields, after: datetime) -> datetime | None:
    while years := [year for year in fields.years if year >= after.year]:
        if years[0] > after.year:
            after = datetime(years[0], 1, 1) - _SECOND  # noqa: DTZ001
        try:
            match: datetime = next(CronSim(fields.lists, after))
        except (CronSimError, StopIteration):  # an impossible date, such as February 30
            return None
        if match.year in years and match.isoweekday() % 7 in (fields.also_weekdays or range(7)):
            return match
        after = match.replace(hour=23, minute=59, second=59)
    return None


def _wall(instant: datetime, zone: tzinfo) -> datetime:
    return instant.astimezone(zone).replace(tzinfo=None, fold=0)


def _instants(wall: datetime, zone: tzinfo) -> tuple[datetime, datetime]:
    """Return the two UTC instants that a wall-clock time could mean (`fold` 0 and 1).

    Normally they are equal. If the time occurs twice because the clocks go back, the first is
    earlier. If it is skipped because the clocks go forward, the first is later.
    """
    first, second = (wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
    return first, second


def _clock_change(before: datetime, after: datetime, zone: tzinfo) -> datetime:
    """Return the instant between `before` and `after` at which the zone's UTC offset changes."""
    start, offset = before.replace(microsecond=0), after.astimezone(zone).utcoffset()
    seconds = bisect_left(
        range(int((after - start).total_seconds()) + 1),
        True,
        key=lambda n: (start + n * _SECOND).astimezone(zone).utcoffset() == offset,
    )
    return start + seconds * _SECOND
