"""`taskqueues.testing`, used from a project of its own."""

import os
import re

from tests.support import ROOT, command

MORE = """
import pytest
from celery import chord
from datetime import UTC, datetime
from taskqueues import Slice, TaskQueuesError

@app.task
def add(numbers):
    return sum(numbers)

@app.task(bind=True)
def again(self):
    again.delay()

def test_a_chord_and_slices(taskqueues_database):
    slices = [Slice({"cache": "warm"}, 60), Slice({"os": "a"}, 60)]
    result = chord([add.s([1, 2]), add.s([3]).set(slices=slices)], add.s()).delay()
    assert len(drain({"os": "a"})) == 3
    assert result.get() == 6

def test_a_cron_job(taskqueues_clock):
    taskqueues_clock.move_to(datetime(2040, 1, 1, 7, 30, tzinfo=UTC))
    app.crons.start("c", "0 8 * * *", add.s([1]))
    assert drain() == []
    taskqueues_clock.advance(1800)
    assert [job.task for job in drain()] == [add.name]

def test_an_unknown_task_stays_for_the_next_drain(taskqueues_database):
    app.send_task("late", [[1]])
    with pytest.raises(TaskQueuesError, match="no task 'late'"):
        drain()
    app.task(add.__wrapped__, name="late", shared=False)
    assert [job.state for job in drain()] == ["succeeded"]

def test_failures_and_mismatches(taskqueues_database):
    assert_enqueued(add, count=0)
    add.delay(None)
    with pytest.raises(AssertionError, match="found 0; waiting:\\n.*None"):
        assert_enqueued(add, args=[[1]])
    with pytest.raises(TypeError):
        drain()
    add.delay(None)
    assert [job.state for job in drain(propagate=False)] == ["failed"]
    again.delay()
    with pytest.raises(TaskQueuesError, match="for ever"):
        drain(limit=5)
"""


def python_blocks(page):
    return re.findall(r"```python\n# (\S+)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_documented_example_and_more(tmp_path):
    for name, source in [*python_blocks("README.md"), *python_blocks("docs/testing.md")]:
        (tmp_path / name).write_text(source + MORE * (name == "test_proj.py"))
    # The fixtures must outrank whatever the shell has set.
    env = os.environ | {"TASKQUEUES_DATABASE_URL": "not one", "CELERY_BROKER_URL": "not one"}
    done = command("-q", module="pytest", cwd=tmp_path, env=env)
    assert "6 passed" in done.stdout, done.stdout + done.stderr
