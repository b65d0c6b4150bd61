"""Chains and chords, against plain Celery with its Redis result backend."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from celery import chain, chord

from bench.speed import ours, plain
from bench.speed.rig import Figures, Rig, medians

_PATIENCE = 1800


def _chain(step: Any, length: int) -> Any:
    return chain(step.si(number) for number in range(length))


def _chord(step: Any, members: int) -> Any:
    return chord([step.si(number) for number in range(members)], step.si(0))


def _seconds(make: Callable[[Any, int], Any], step: Any, size: int) -> float:
    """Time a canvas from its sending to its result."""
    canvas = make(step, size)
    began = time.perf_counter()
    canvas.delay().get(_PATIENCE)
    return time.perf_counter() - began


def against_plain(rig: Rig) -> Figures:
    with rig.worker("-Q", "celery"), rig.plain_worker("-n", "plain@local"):
        for step in (ours.step, plain.step):
            _seconds(_chord, step, 20)
        found = medians(
            5,
            chain=partial(_seconds, _chain, ours.step, 100),
            plain_chain=partial(_seconds, _chain, plain.step, 100),
            chord=partial(_seconds, _chord, ours.step, 1000),
            plain_chord=partial(_seconds, _chord, plain.step, 1000),
        )
    return {
        "seconds": found,
        "a chain of 100, to plain Celery": found["chain"] / found["plain_chain"],
        "a chord of 1,000, to plain Celery": found["chord"] / found["plain_chord"],
    }


def large_chords(rig: Rig) -> Figures:
    with rig.worker("-Q", "celery"):
        _seconds(_chord, ours.step, 20)
        return {
            f"seconds for {size:,} members": _seconds(_chord, ours.step, size)
            for size in (10_000, 100_000)
        }
