"""The longest names that are allowed fit into the indexes together."""

import random
from string import ascii_letters

import pytest

from taskqueues import Limit, TaskQueuesError
from taskqueues.testing import drain
from tests.project import echo


def test_the_longest_limits_tags_and_queue_name_work_and_a_longer_one_is_refused(app, world):
    def noise(length, characters=ascii_letters):
        """PostgreSQL cannot compress it."""
        return "".join(draw.choices(characters, k=length))

    draw, wide = random.Random(0), [chr(code) for code in range(0x20000, 0x2A000)]
    tags = {noise(64): noise(128) for _ in range(9)}
    share, *others = tags
    limits = [Limit(noise(64), concurrency=1, per=tag) for tag in others]
    task = app.task(echo.run, name=noise(255, wide), limits=limits, fair_by=share, shared=False)
    task.apply_async(queue=noise(225, wide), tags=tags)
    assert [job.state for job in drain()] == ["succeeded"]
    with pytest.raises(TaskQueuesError, match=r"queue .* has a name of 904 bytes; give one of 900"):
        task.apply_async(queue=noise(226, wide), tags=tags)
