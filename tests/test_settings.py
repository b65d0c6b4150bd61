from dataclasses import fields
from datetime import timedelta

import pytest

from taskqueues import TaskQueuesError
from taskqueues.settings import Settings
from tests.support import ROOT


def test_the_configuration_wins_and_each_setting_is_read_as_its_type(configure):
    configure(lease_seconds=" 2.5 ", broker_window="7", rescan_seconds="0", tidy_seconds="1")
    found = Settings.load({"taskqueues_tidy_seconds": timedelta(minutes=2)})
    assert (found.lease_seconds, found.broker_window) == (2.5, 7)
    assert (found.rescan_seconds, found.tidy_seconds) == (0, 120)


@pytest.mark.parametrize(
    ("name", "value", "remedy"),
    [
        ("lease_seconds", 0, "between 0.001"),
        ("lease_seconds", "soon", "give seconds"),
        ("rescan_seconds", -1, "between 0 and"),
        ("broker_window", "1.5", "whole number"),
        ("broker_window", True, "whole number"),
        ("keep_logs", "some", "true or false"),
    ],
)
def test_a_bad_value_is_refused_by_name(name, value, remedy):
    with pytest.raises(TaskQueuesError, match=f"taskqueues_{name} is .*{remedy}"):
        Settings.load({f"taskqueues_{name}": value})


def test_the_reference_lists_every_setting():
    reference = (ROOT / "docs/settings.md").read_text()
    assert [each.name for each in fields(Settings) if f"| `{each.name}` |" not in reference] == []
