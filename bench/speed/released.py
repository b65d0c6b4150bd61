"""This code beside the last release's. Each has a stack of its own, and they take turns."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from bench.speed.rig import Figures, Rig, in_turn, summary

_RELEASE = "ff57eaa"
_ROOT = Path(__file__).parents[2]
_MEASURES = ("commit to start, ms", "enqueue, us", "a repeat assert_bot, us")


def released(rig: Rig) -> Figures:
    rig.stack.retire(list(rig.stack.roles))
    old = rig.stack.folder / "released"
    old.mkdir()
    archive = subprocess.check_output(["git", "archive", _RELEASE], cwd=_ROOT)
    subprocess.run(["tar", "-x", "-C", old], input=archive, check=True)
    env = {k: v for k, v in os.environ.items() if not k.startswith(("TASKQUEUES_", "CELERY_"))}

    def start(checkout: Path) -> "subprocess.Popen[str]":
        return subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("probe.py")],
            cwd=checkout,
            env=env | {"PYTHONPATH": str(checkout)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def ask(probe: "subprocess.Popen[str]", measure: str) -> float:
        assert probe.stdin
        assert probe.stdout
        print(measure, file=probe.stdin, flush=True)
        return float(probe.stdout.readline())

    with start(_ROOT) as now, start(old) as then:
        for probe in (now, then):  # the first answer comes once its fleet is there
            ask(probe, _MEASURES[-1])
        return {
            name: summary(
                in_turn(7, now=partial(ask, now, name), then=partial(ask, then, name)),
                "now",
                "then",
            )
            for name in _MEASURES
        }
