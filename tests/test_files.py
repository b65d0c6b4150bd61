import pytest

from taskqueues import TaskQueuesError
from taskqueues.model.parsing.files import MAX_MAPPING_BYTES, read_json_lines
from taskqueues.worker.bot.options import read_declared

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
FILES = {
    "bot.json": '{\n"site": "Zürich",\n"os": ["a", "b"]\n}',
    "bot.toml": 'site = "Zürich"\nos = ["a", "b"]',
    "bot.txt": '[dimensions]\nsite = "Zürich"\nos = ["a", "b"]',
}


def saved(text, encoding, newline):
    return ("\n" + text.replace("\n", " \t\n\n  ") + "\n\n").replace("\n", newline).encode(encoding)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_files_read_the_same_however_they_were_saved(tmp_path, encoding, newline):
    for name, text in FILES.items():
        (tmp_path / name).write_bytes(saved(text, encoding, newline))
        assert read_declared(file=tmp_path / name).dimensions == {
            "site": ["Zürich"],
            "os": ["a", "b"],
        }
    (tmp_path / "lines").write_bytes(saved('{"a": "x\u2028é"}\n{"b": 2}', encoding, newline))
    assert list(read_json_lines(tmp_path / "lines")) == [(2, {"a": "x\u2028é"}), (4, {"b": 2})]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("b.json", b'{\n"os": "a",\n"gpu" "b"}', r"b\.json, line 3: not valid JSON"),
        ("b.json", b'{"os": "a", "os": "b"}', "'os' is there twice"),
        ("b.json", b"[1]", "expected a JSON object"),
        ("b.json", b"[" * 100_000, "not valid JSON"),
        ("b.toml", b'os = "a"\ngpu = nvidia', r"b\.toml: not valid TOML.*line 2"),
        ("b.toml", b"python = 3.10", r"b\.toml: dimension 'python'.*quote it"),
        ("b.toml", b'a = 1\nsite = "Z\xfcrich"', "line 2: not valid UTF-8"),
        ("b.toml", b'[resources]\nram = "lots"', r"b\.toml: resource 'ram' is 'lots'"),
        ("b.toml", b"", "holds no dimensions"),
        ("b.toml", b" " * (MAX_MAPPING_BYTES + 1), "over the limit of 1 MiB"),
        ("missing", None, "missing: cannot be read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_is_named_with_its_line_and_cause(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(TaskQueuesError, match=message):
        read_declared(file=tmp_path / name)
