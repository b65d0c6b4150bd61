import json
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from taskqueues import TaskQueuesError
from taskqueues.cron import parse_schedule
from tests.support import ROOT, SHARED_DATA, command

NOW = datetime(2026, 1, 1, tzinfo=UTC)
MINUTE = timedelta(minutes=1)


def times(text, after, count, zone="UTC"):
    schedule, found = parse_schedule(text, zone), [datetime.fromisoformat(after)]
    while len(found) <= count and found[-1]:
        found.append(schedule.next(found[-1]))
    return [time and time.isoformat() for time in found[1:]]


@pytest.mark.parametrize("folder", [ROOT / "tests", SHARED_DATA], ids=["generated", "all"])
def test_next_times_equal_lucis(folder):
    if not folder.exists():
        pytest.skip("the real schedules are not beside the checkout")
    vectors = (folder / "vectors/cron.jsonl").read_text().splitlines()
    for vector in map(json.loads, vectors):
        found = times(vector["schedule"], vector["after"], len(vector["next"]))
        assert found == vector["next"], vector["schedule"]
    assert len(vectors) > 150


def test_real_schedules_parse():
    if not (path := SHARED_DATA / "schedules.txt").exists():
        pytest.skip("the schedules are not beside the checkout")
    assert len([parse_schedule(line) for line in path.read_text().splitlines()]) == 91


@pytest.mark.parametrize(
    ("text", "same_as"),
    [
        ("  @DAILY ", "0 0 * * *"),
        ("0 0 * * 5-7", "0 0 * * 0,5,6"),
        ("0 0 * * SAT-SUN", "0 0 * * 0,6"),
        ("0 0 * * 0-7", "0 0 * * *"),
        ("0 0 * * 7-7", "@weekly"),
        ("0\t0  1 JANUARY ?", "@yearly"),
        ("0 * * * * * * *", "* * * * *"),
    ],
)
def test_spellings(text, same_as):
    assert times(text, NOW.isoformat(), 9) == times(same_as, NOW.isoformat(), 9)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        *(("with 90s interval", 90), ("WITH  1h30m  Interval", 5400), ("with 1.5h interval", 5400)),
        *(("with 500ms interval", 0.5), ("with 30d interval", 30 * 86_400), ("continuously", 0)),
    ],
)
def test_relative(text, seconds):
    schedule, interval = parse_schedule(text), timedelta(seconds=seconds)
    assert schedule.next(NOW, NOW) == NOW + interval
    assert schedule.next(NOW, NOW - 2 * interval) == NOW
    assert NOW <= schedule.next(NOW) <= NOW + interval


@pytest.mark.parametrize("text", ["triggered", "* * * * * 1970", "0 0 30 2 *", "0 0 29 2 * 2027"])
def test_never(text):
    assert parse_schedule(text).next(NOW) is None


@pytest.mark.parametrize(
    ("text", "zone", "after", "expected"),
    [
        ("0 * * * *", "US/Pacific", "2026-11-01T08:00Z", ["11-01T09:00", "11-01T10:00"]),
        ("4 16 * * *", "America/New_York", "2025-03-09T05:00Z", ["03-09T20:04"]),
        ("30 1 * * *", "America/New_York", "2026-11-01T05:30Z", ["11-02T06:30"]),
        ("30 1 * * *", "america/new_york", "2026-11-01T06:10Z", ["11-02T06:30"]),
        ("15,30 2 * * *", "America/New_York", "2026-03-08T06:00Z", ["03-08T07:00", "03-09T06:15"]),
        ("*/30 2 * * *", "America/New_York", "2026-03-08T06:00Z", ["03-09T06:00"]),
    ],
)
def test_clock_changes(text, zone, after, expected):
    assert [time[5:16] for time in times(text, after, len(expected), zone)] == expected


CHANGES = [
    ("America/New_York", "2026-11-01T06:00Z"),
    ("America/New_York", "2026-03-08T07:00Z"),
    ("Australia/Lord_Howe", "2026-04-04T15:00Z"),
    ("Australia/Lord_Howe", "2026-10-03T15:30Z"),
    ("Europe/Dublin", "2026-10-25T01:00Z"),
]


@given(st.sampled_from(CHANGES), st.integers(-150, 90), st.integers(1, 59), st.integers(0, 3))
def test_a_starred_schedule_fires_whenever_the_wall_clock_matches(change, minutes, step, hour):
    zone, start = ZoneInfo(change[0]), datetime.fromisoformat(change[1]) + minutes * MINUTE
    expected = start + MINUTE
    while (wall := expected.astimezone(zone)).hour != hour or wall.minute % step:
        expected += MINUTE
    assert parse_schedule(f"*/{step} {hour} * * *", zone.key).next(start) == expected


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("", "give a cron expression"),
        ("@reboot", "'@hourly'"),
        ("* * * *", "4 fields"),
        ("0 * * * * * * 1", "8 fields"),
        ("60 * * * *", "minute field has '60'"),
        ("* 24 * * *", "hour field"),
        ("* * 0 * *", "day field"),
        ("* * * foo *", "month field"),
        ("* * * * 8", "weekday field"),
        ("* * * * 5#6", "weekday field"),
        ("* * * * * 2100", "year field"),
        ("61 * * * * * *", "second field"),
        ("*/0 * * * *", "step"),
        ("1,,2 * * * *", "minute field"),
        ("* 22-2 * * *", "backwards"),
        ("* * * * fri-mon", "backwards"),
        ("0 0 15W * *", "'nW'"),
        ("0 0 12 * * ?", r"'0 0 12 \* \* \? \*'"),
        ("0 0 12 * * MON-FRI", "write seven"),
        ("with 5 interval", "the interval"),
        ("with -5s interval", "the interval"),
        ("with 99999999999d interval", "the interval"),
        ("1," * 600 + "1 * * * *", "1000"),
        (None, "None"),
    ],
)
def test_refusals_name_the_field(text, named):
    with pytest.raises(TaskQueuesError, match=named):
        parse_schedule(text)


@pytest.mark.parametrize("zone", ["Mars/Olympus", "", "../etc/passwd", "America", "a\0", None])
def test_unknown_zones(zone):
    with pytest.raises(TaskQueuesError, match="timezone"):
        parse_schedule("@daily", zone)


def test_a_naive_time_is_refused():
    with pytest.raises(TaskQueuesError, match="time zone"):
        parse_schedule("@daily").next(NOW.replace(tzinfo=None))


@settings(max_examples=300)
@given(st.lists(st.just("*") | st.text("*?/-,#lw0123579", min_size=1, max_size=4), max_size=8))
def test_any_text_is_refused_or_gives_a_later_time(fields):
    try:
        found = parse_schedule(" ".join(fields), "Europe/Berlin").next(NOW)
    except TaskQueuesError:
        return
    assert found is None or found > NOW


def test_cron_next_needs_no_database():
    argv = ("cron", "next", "0 8 * * 1 2030", "--timezone=Asia/Tokyo", "--after=2030-12-20", "-n3")
    assert command(*argv).stdout.splitlines() == [
        "Read as: second 0, minute 0, hour 8, day *, month *, weekday 1, year 2030, in Asia/Tokyo",
        "Mon 2030-12-23 08:00:00 JST",
        "Mon 2030-12-30 08:00:00 JST",
        "Never again.",
    ]
