"""A program that was written against a release keeps working."""

import json
import pickle

import pytest

from taskqueues import TaskQueuesError
from tests.released.interface import describe
from tests.support import missing_from

BY_POSITION = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
OPEN_ENDED = ("VAR_POSITIONAL", "VAR_KEYWORD")


# The changelog lists these.
GONE = [
    "/settings/broker_window_bytes",
    "/system tasks/taskqueues-call-errbacks",
    "/system tasks/taskqueues-join-chord",
]
# No other logger's name is in the docs.
LOGGERS = ["taskqueues.actions", "taskqueues.typed"]


@pytest.fixture
def released(record):
    return json.loads((record / "interface.json").read_text())


@pytest.fixture
def today():
    return json.loads(json.dumps(describe()))


def test_every_released_call_still_binds_with_the_same_defaults(today, released):
    for name, old in released["names"].items():
        new = today["names"][name]
        positional = [each for each in old if each[1] in BY_POSITION]
        assert new[: len(positional)] == positional, name
        assert [each for each in old if each not in new] == [], name
        added = [each for each in new if each not in old and each[1] not in OPEN_ENDED]
        assert [each for each in added if each[2] is None] == [], name


def test_flags_fields_states_settings_and_task_names_are_all_there(today, released):
    rest = {part: value for part, value in released.items() if part not in ("names", "loggers")}
    changes = [each for each in missing_from(today, rest) if each not in GONE]
    assert set(LOGGERS) <= today["loggers"].keys()
    assert [each for each in changes if not each.endswith("required: True became False")] == []
    for command, old in released["flags"].items():
        added = {flag: how for flag, how in today["flags"][command].items() if flag not in old}
        assert not any(how["required"] for how in added.values()), command


def test_a_stored_exception_is_raised_again_as_its_own_class(app, today):
    for name in today["errors"]:
        module, kind = name.split(":")
        stored = {"exc_module": module, "exc_type": kind, "exc_message": ["why"]}
        error = app.backend.exception_to_python(stored)
        assert isinstance(pickle.loads(pickle.dumps(error)), TaskQueuesError), name
