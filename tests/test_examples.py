"""The commands of each example's README, and of the Django page, as a user would type them."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from taskqueues.local.child import Child
from tests.ops.conftest import page  # noqa: F401
from tests.support import ROOT, free_port, program, until


@pytest.fixture
def shell(cluster, make_database, redis, monkeypatch):
    url = make_database("template0")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    given = {"DATABASE_URL": url, "CELERY_BROKER_URL": redis.url, "PORT": free_port(), "PATH": path}
    for name, value in {**given, "TASKQUEUES_DATABASE_URL": url, "no_proxy": "127.0.0.1"}.items():
        monkeypatch.setenv(name, str(value))

    def run(lines, folder):
        printed = ""
        for line in lines.splitlines():
            if line.endswith("&"):
                log = cluster.logs / f"{len(cluster.roles)}.log"
                variables, rest = re.match(r"((?:\w+=(?:\$\(.*?\)|\S+) )*)(.*)&", line).groups()
                argv = ["bash", "-c", f"cd {folder} && {variables}exec {rest}"]
                cluster.roles.append(Child(line, argv, log, ready="", env=dict(os.environ)))
                cluster.roles[-1].start()
            else:
                done = subprocess.run(line, shell=True, cwd=folder, capture_output=True, text=True)
                assert done.returncode == 0, done.stdout + done.stderr
                printed += done.stderr + done.stdout
        return printed

    return run


def blocks(guide, language):
    return re.findall(rf"```{language}\n(.*?)```", guide.read_text(), re.DOTALL)


def test_the_django_example(shell, monkeypatch):
    monkeypatch.delenv("TASKQUEUES_DATABASE_URL")
    folder = ROOT / "examples" / "django_shop"
    printed = shell(blocks(folder / "README.md", "sh")[0], folder)
    assert "invoice for tea" in printed
    assert "Ran 2 tests" in printed


def test_the_fastapi_example(shell, cluster, monkeypatch):
    monkeypatch.setenv("VENDOR_PORT", str(free_port()))
    folder = ROOT / "examples" / "fastapi_shop"
    printed = shell(blocks(folder / "README.md", "sh")[0], folder)
    assert ('"packed tea"' in printed, printed.count('"packed cup')) == (True, 50)
    assert any("429 Too Many Requests" in role.output() for role in cluster.roles)


def test_the_release_example(shell):
    guide = ROOT / "examples" / "release" / "README.md"
    assert shell(blocks(guide, "sh")[0], guide.parent).endswith(blocks(guide, "text")[0])


def test_the_readmes_picture_of_the_release_example(shell, page, tmp_path):  # noqa: F811
    """`make picture` sets the variable, to keep the picture."""
    folder = ROOT / "examples" / "release"
    start = blocks(folder / "README.md", "sh")[0].partition("taskqueues -A release jobs")[0]
    shell(f"{start}taskqueues -A release flower --port=$PORT &", folder)
    until(lambda: shell("taskqueues -A release bots list", folder).count("live") == 3)
    job_id = shell("python release.py 1.4", folder).strip()
    until(lambda: "event approve" in shell(f"taskqueues -A release jobs tree {job_id}", folder))
    page.set_viewport_size({"width": 1200, "height": 1090})
    page.goto(f"http://127.0.0.1:{os.environ['PORT']}/jobs/{job_id}")
    for text in ("Building 1.4", "lab1@farm", "lab2@farm", "soak"):
        assert text in page.inner_text("body")
    page.screenshot(path=os.environ.get("PICTURE") or tmp_path / "job.png")


def test_the_node_example(shell, tmp_path):
    program("node"), program("curl")
    guide = shutil.copytree(ROOT / "examples" / "node", tmp_path / "node") / "README.md"
    assert blocks(guide, "text")[0] in shell(blocks(guide, "sh")[0], guide.parent)


def test_the_django_page_from_an_empty_folder(shell, tmp_path, monkeypatch):
    monkeypatch.delenv("TASKQUEUES_DATABASE_URL")
    guide = ROOT / "docs" / "django.md"
    shell("django-admin startproject proj .", tmp_path)
    for block in blocks(guide, "python"):
        if named := re.match(r"# (proj/\w+\.py)", block):
            with (tmp_path / named[1]).open("a") as file:
                file.write(block)
    with (tmp_path / "proj" / "settings.py").open("a") as file:
        database = (ROOT / "examples" / "django_shop" / "shop" / "settings.py").read_text()
        file.write(database.partition("DEFAULT_AUTO_FIELD")[0])
    assert "welcome, ada" in shell(blocks(guide, "sh")[0], tmp_path)
