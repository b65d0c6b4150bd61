"""Every guarantee in the docs has a test that is marked with its name, and the other way round."""

import ast
import re

from tests.support import ROOT

PAGE = (ROOT / "docs/guarantees.md").read_text()
NAME = r"\*\*`([a-z-]+)`\*\*"


def marked_in(source):
    """Return the names in the `guarantee` marks of the tests that nothing skips."""
    names = set()
    for node in ast.parse(source).body:
        if isinstance(node, ast.FunctionDef) and node.name.startswith("test_"):
            marks = " ".join(map(ast.unparse, node.decorator_list))
            if not re.search(r"mark\.(skip|xfail)\b", marks):
                names.update(re.findall(r"mark\.guarantee\('(.+?)'\)", marks))
    return names


def test_each_guarantee_has_a_test_and_each_mark_a_guarantee():
    named = re.findall(NAME, PAGE)
    assert len(named) == len(set(named))
    files = (ROOT / "tests").rglob("test_*.py")
    assert set(named) == set().union(*(marked_in(file.read_text()) for file in files))


def test_each_item_of_the_lists_of_guarantees_has_a_name():
    assert [item for item in re.findall(r"^- (.*)", PAGE, re.M) if not re.match(NAME, item)] == []


def test_a_skipped_test_holds_no_guarantee():
    source = "@pytest.mark.guarantee('held')\ndef test_it(): pass\n"
    assert marked_in(source) == {"held"}
    assert marked_in(f"@pytest.mark.skip\n{source}") == set()
