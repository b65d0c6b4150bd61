"""What mypy makes of a user's code, without celery-types and beside it."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import celery.result
import pytest

import taskqueues
from tests.support import ROOT

HERE = Path(__file__).parent
# To be quick, mypy reads only the modules that a user's calls are typed by.
CONFIG = """
[mypy]
strict = True
[mypy-celery.*]
ignore_missing_imports = True
[mypy-sqlalchemy.*,kombu.*,redis.*,psycopg.*,psycopg2.*,click.*,taskqueues.*]
follow_imports = skip
follow_imports_for_stubs = True
[mypy-taskqueues,taskqueues.app,taskqueues.api.*,taskqueues.cron.api,taskqueues.model.*]
follow_imports = silent
"""


@pytest.mark.parametrize("stubs", [False, True], ids=["alone", "beside celery-types"])
def test_mypy_finds_every_mistake_and_nothing_else(tmp_path, stubs):
    folder = Path(sys.prefix, "celery-types")
    assert folder.is_dir(), "celery-types is missing; `make test` installs it"
    guide = (ROOT / "docs/typing.md").read_text()
    (tmp_path / "guide.py").write_text(re.findall(r"```python\n(.*?)```", guide, re.DOTALL)[0])
    (tmp_path / "mypy.ini").write_text(CONFIG)
    for name in ("right.py", "wrong.py"):
        shutil.copy(HERE / name, tmp_path)
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "."],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(folder) if stubs else ""},
        capture_output=True,
        text=True,
    )
    marked = {
        f"{file.name}:{number}"
        for file in tmp_path.glob("*.py")
        for number, line in enumerate(file.read_text().splitlines(), 1)
        if "  # wrong" in line
    }
    found = set(re.findall(r"^(\S+:\d+): error", done.stdout, re.MULTILINE))
    assert found == marked, done.stdout + done.stderr


def test_the_annotations_are_celerys_own_classes_at_run_time():
    sample = runpy.run_path(str(HERE / "right.py"))
    assert sample["add"](1, 2) == 3
    assert sample["store"].audit
    assert isinstance(sample["partial"](), taskqueues.Signature)
    assert (taskqueues.Task, taskqueues.AsyncResult) == (celery.Task, celery.result.AsyncResult)
