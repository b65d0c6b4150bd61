"""Large chords."""

import time

from celery import chord

from bench.speed import ours
from bench.speed.rig import Figures, Rig

_PATIENCE = 1800


def _seconds(members: int) -> float:
    """Time a chord from its sending to its result."""
    canvas = chord([ours.step.si(number) for number in range(members)], ours.step.si(0))
    began = time.perf_counter()
    canvas.delay().get(_PATIENCE)
    return time.perf_counter() - began


def large_chords(rig: Rig) -> Figures:
    with rig.worker("-Q", "celery"):
        _seconds(20)
        return {f"seconds for {size:,} members": _seconds(size) for size in (10_000, 100_000)}
