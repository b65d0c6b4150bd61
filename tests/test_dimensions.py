import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from taskqueues import TaskQueuesError
from taskqueues.matching.identity import Needs
from taskqueues.model.dimensions import (
    bot_dimensions_to_flat,
    dimensions_to_id,
    expand_dimensions_to_flats,
    hash_dimensions,
    normalise_bot,
    normalise_task,
    split_id,
)

VECTORS = json.loads((Path(__file__).parent / "vectors/dimensions.json").read_text("utf-8"))


@pytest.mark.parametrize("vector", VECTORS["tasks"])
def test_task_functions_equal_swarmings(vector):
    dimensions = vector["dimensions"]
    assert hash_dimensions(dimensions) == vector["hash_dimensions"]
    assert dimensions_to_id(dimensions) == vector["dimensions_to_id"]
    assert list(split_id(vector["dimensions_to_id"])) == vector["split_id"]
    assert expand_dimensions_to_flats(dimensions) == vector["expand_dimensions_to_flats"]


@pytest.mark.parametrize("vector", VECTORS["bots"])
def test_bot_function_equals_swarmings(vector):
    assert bot_dimensions_to_flat(vector["dimensions"]) == vector["bot_dimensions_to_flat"]


@pytest.mark.parametrize("pair", VECTORS["collisions"])
def test_tasks_with_one_number_have_different_queues(pair):
    assert hash_dimensions(pair["a"]) == hash_dimensions(pair["b"]) == pair["number"]
    assert Needs.of(pair["a"]).name != Needs.of(pair["b"]).name


@given(st.sampled_from(["id", "pool"]), st.text(min_size=1))
def test_split_id_is_the_inverse(key, name):
    dimensions = {key: [name]}
    kind = {"id": "bot", "pool": "pool"}[key]
    assert split_id(dimensions_to_id(dimensions)) == (kind, name, hash_dimensions(dimensions))


@pytest.mark.parametrize(
    "text",
    [
        *("", "pool:a", "pool::1", "rack:a:1", "pool:a:b:1", "pool:a:0", "pool:a:01", "pool:a:-1"),
        *("pool:a:4294967296", "pool:a:1\n", "pool:a b:1", "pool:~:1", "pool:%7e:1", "pool:%41:1"),
        *("pool:%FF:1", "pool:%:1", "pool:é:1", "pool:a:٣", None, 7),
    ],
)
def test_split_id_refuses_all_else(text):
    with pytest.raises(TaskQueuesError, match="not a queue id"):
        split_id(text)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, {"pool": ["default"]}),
        ({"id": "w2|w1"}, {"id": ["w1|w2"]}),
        ({"a": None, "b": [None], "c": [], "pool": None}, {"pool": ["default"]}),
        ({"pool": "p", "n": [8, "8", True]}, {"n": ["8", "true"], "pool": ["p"]}),
        ({"pool": " p|p ", " os ": "b | a", "os": "a|b"}, {"os": ["a|b"], "pool": ["p"]}),
        ({"pool": "Zu\u0308rich"}, {"pool": ["Zürich"]}),
        (
            {"pool": "p", "v": ["a", "A", "x:<y=1, z"]},
            {"pool": ["p"], "v": ["A", "a", "x:<y=1, z"]},
        ),
    ],
)
def test_normalised_task(given, expected):
    assert normalise_task(given) == expected


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ("os=Linux", "mapping"),
        ({"python": 3.10}, "'python'.*quote it"),
        ({"os": {"a": 1}}, "'os'"),
        ({"os": [["a"]]}, "'os'"),
        ({"os": ["a", None]}, "'os'"),
        ({"os": b"a"}, "'os'"),
        ({"os": 10**5000}, "'os'"),
        ({"1os": "a"}, "'1os'"),
        ({"o s": "a"}, "'o s'"),
        ({"é": "a"}, "'é'"),
        ({7: "a"}, "7"),
        ({"k" * 65: "a"}, "kkk"),
        ({"os": " "}, "'os'.*empty"),
        ({"os": "a||b"}, "'os'.*empty"),
        ({"os": "v" * 257}, "'os'.*256"),
        ({"os": "v" * 10**7}, "'os'.*256"),
        ({"os": "a\0b"}, "'os'.*control"),
        ({"os": "a\x1b[2Jb"}, "'os'.*control"),
        ({"os": "a\ud800"}, "'os'.*surrogate"),
        ({f"k{n}": "a" for n in range(33)}, "33 keys"),
        ({"os": list(range(17))}, "'os'.*17 values"),
        ({"os": list(range(10**6))}, "'os'"),
        ({"a": "1|2|3", "b": "1|2|3"}, "'a', 'b'.*8 OR"),
        ({f"k{n}": [f"{v}|x" for v in range(16)] for n in range(32)}, "8 OR"),
        ({"pool": "a|b"}, "'pool'"),
        ({"pool": ["a", "b"]}, "'pool'"),
        ({"id": ["a", "b"]}, "'id'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refused_task(given, named):
    with pytest.raises(TaskQueuesError, match=named) as refusal:
        normalise_task(given)
    assert str(refusal.value).isprintable()
    assert len(str(refusal.value)) < 400


def test_a_task_at_every_limit_is_accepted():
    given = {f"k{n}": "v" for n in range(29)}
    given |= {"k" * 64: "v" * 256, "many": list(range(16)), "any": "1|2|3|4|5|6|7|8"}
    assert len(expand_dimensions_to_flats(normalise_task(given))) == 8


def test_normalised_bot():
    assert normalise_bot({"id": 7, "note": "n" * 400, "gpu": None}) == {
        "id": ["7"],
        "note": ["n" * 316 + "…"],
        "pool": ["default"],
    }
    assert len(normalise_bot({"id": "b", "pool": list(range(1023))})["pool"]) == 1023


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"os": "Linux"}, "'id'"),
        ({"id": ["a", "b"]}, "'id'"),
        ({"id": "b", "os": "a|b"}, "'os'"),
        ({"id": "b", "cache": list(range(1024))}, "'cache'.*1025 pairs"),
    ],
)
def test_refused_bot(given, named):
    with pytest.raises(TaskQueuesError, match=named):
        normalise_bot(given)


@given(st.dictionaries(st.from_regex("[a-c]", fullmatch=True), st.lists(st.text(), max_size=3)))
def test_any_text_is_refused_or_gives_a_stable_kind_with_a_tame_name(dimensions):
    try:
        kind = Needs.of(dimensions)
    except TaskQueuesError:
        return
    assert Needs.of(kind.dimensions) == kind
    assert kind.name.isascii()
    assert kind.name.isprintable()
    assert not set(kind.name) & set(" ,*?[]{}<>'\"/\\")


def test_the_queue_name_that_stored_jobs_hold():
    name = Needs.of({"gpu": "nvidia|amd", "pool": "farm", "os": ["Mac 15", "Mac"]}).name
    assert name == "dim.pool=farm.gpu=amd~nvidia.os=Mac+Mac_15.bfea42720900d79421ad501c3123e08f"
