"""Schedules in other systems' spellings."""

import re
from datetime import UTC, datetime

import pytest
from celery.schedules import crontab

from taskqueues.cron import parse_schedule
from taskqueues.cron.dialects import text_of
from tests.project import add
from tests.support import command


@pytest.mark.parametrize(
    ("text", "dialect", "ours"),
    [
        ("0 0 8 ? * 2#1", "Quartz", "0 0 8 ? * mon#1 *"),
        ("0 0 12 * * MON-FRI", "Spring", "0 0 12 * * mon-fri *"),
        ("0 0 0 * * *", "Spring", "0 0 0 * * * *"),
        ("H 4 * * *", "Jenkins", "0 4 * * *"),
        ("H/15 H(2-5) * * thu", "Jenkins", "*/15 2 * * thu"),
        ("cron(0 18 ? * 2-6 *)", "AWS", "0 0 18 ? * mon-fri *"),
        ("rate(5 minutes)", "AWS", "with 5m interval"),
        ("@every 1h30m", "Go", "with 1h30m interval"),
        ("CRON_TZ=Europe/Berlin 0 9 * * *", "--timezone Europe/Berlin", "0 9 * * *"),
    ],
)
def test_a_refusal_names_the_dialect_and_gives_our_spelling(cli, text, dialect, ours):
    said = cli("cron", "next", text, code=1)
    assert dialect in said
    assert repr(ours) in said
    assert "Warning" not in cli("cron", "next", ours)


@pytest.mark.parametrize(
    ("text", "spellings"),
    [
        ("0 0 9 * * *", ["0 0 0 9 * * *", "0 0 9 * * * *"]),
        ("0 15 10 ? * *", ["0 0 15 10 * * *", "0 15 10 ? * * *"]),
        ("0 0 8 ? * 2#1 *", ["0 0 8 ? * mon#1 *"]),
        ("0 12 ? * 2 *", ["0 0 12 * * 2 *", "0 12 ? * 2 * *", "0 0 12 ? * mon *"]),
        ("@midnight", []),
        ("0 9 * * 1 2030", []),
    ],
)
def test_an_ambiguous_line_keeps_its_reading_and_gets_a_warning(cli, text, spellings):
    said = cli("cron", "start", "c", text, add.name, "--args", "[1, 2]")
    assert re.findall(r"write '(.*?)'", said) == spellings
    assert re.search(r"Read as: second 0, .*\n(\w{3} 20\d\d-.* UTC\n){3}", said)


def test_a_warning_goes_to_standard_error():
    done = command("cron", "next", "0 0 9 * * *", "--json")
    assert (done.stderr.count("Warning"), done.stdout[0]) == (1, "{")


@pytest.mark.parametrize(
    "fields",
    [
        {"minute": 0, "hour": 9, "day_of_month": "1-7", "day_of_week": "sat"},
        {"minute": "*/20", "hour": "0,12", "day_of_month": "*/10", "day_of_week": "*/3"},
        {"minute": "5,7", "hour": 23, "month_of_year": "2", "day_of_week": "sun"},
    ],
)
def test_a_crontab_keeps_celerys_meaning(app, fields):
    ours, moment = parse_schedule(text_of(crontab(**fields))), datetime(2030, 1, 1, tzinfo=UTC)
    for _ in range(30):
        theirs = crontab(**fields, nowfun=lambda moment=moment: moment)
        following = ours.next(moment)
        assert following == moment + theirs.remaining_estimate(moment)
        moment = following


def test_a_crontab_is_in_the_apps_zone(app, cli):
    app.conf.timezone = "Asia/Tokyo"
    app.crons.start("a", crontab(0, 9, "sat", "1-7"), add.s(1, 2))
    app.crons.start("b", crontab(0, 9), add.s(1, 2), timezone="UTC")
    assert [(each["schedule"], each["timezone"]) for each in cli("cron", "list", "--json")] == [
        ("0 9 1,2,3,4,5,6,7 * +6", "Asia/Tokyo"),
        ("0 9 * * *", "UTC"),
    ]


@pytest.mark.parametrize(
    ("text", "never"),
    [
        ("0 8 30 2 *", True),
        ("0 8 31 4,6 +mon", True),
        ("0 8 * * * 2020", True),
        ("0 8 29 2 *", False),
        ("0 8 30 2 mon", False),
        ("triggered", False),
    ],
)
def test_a_schedule_that_never_fires_gets_a_warning(app, cli, caplog, text, never):
    app.crons.start("c", text, add.s(1, 2))
    assert [each.name for each in caplog.records] == ["taskqueues.typed"] * never
    said = cli("cron", "start", "c", text, add.name, "--args", "[1, 2]")
    assert said.count("Warning: The cron job 'c' never fires") == never
