"""A program that was written against a release keeps working."""

import json
from pathlib import Path

import pytest

from tests.released.interface import describe
from tests.support import missing_from

RELEASED = json.loads((Path(__file__).parent / "r0003/interface.json").read_text())
BY_POSITION = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
OPEN_ENDED = ("VAR_POSITIONAL", "VAR_KEYWORD")


@pytest.fixture
def today():
    return json.loads(json.dumps(describe()))


def test_every_released_call_still_binds_with_the_same_defaults(today):
    for name, old in RELEASED["names"].items():
        new = today["names"][name]
        positional = [each for each in old if each[1] in BY_POSITION]
        assert new[: len(positional)] == positional, name
        assert [each for each in old if each not in new] == [], name
        added = [each for each in new if each not in old and each[1] not in OPEN_ENDED]
        assert [each for each in added if each[2] is None] == [], name


def test_flags_fields_states_settings_and_task_names_are_all_there(today):
    rest = {part: value for part, value in RELEASED.items() if part != "names"}
    changes = missing_from(today, rest)
    assert [each for each in changes if not each.endswith("required: True became False")] == []
    for command, old in RELEASED["flags"].items():
        added = {flag: how for flag, how in today["flags"][command].items() if flag not in old}
        assert not any(how["required"] for how in added.values()), command
