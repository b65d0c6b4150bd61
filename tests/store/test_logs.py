"""Storing the pieces of logs."""

import logging
import uuid
from datetime import timedelta
from types import SimpleNamespace

import pytest
from celery import shared_task

from taskqueues import current_job
from taskqueues.api import logs
from taskqueues.model.logs import HEAD, TAIL, LogPiece
from taskqueues.servers.interface import servers_of
from taskqueues.testing import drain
from taskqueues.worker.logs.writer import LogWriter
from tests.project import add


@shared_task(bind=True, keep_log=True, max_retries=None)
def retries(self, times):
    print(f"try {current_job().attempt}")
    if self.request.retries < times:
        raise self.retry(countdown=0)


@pytest.fixture
def attempt(world):
    """The job's id and the token of an attempt that has no log yet."""
    result = add.delay(1, 2)
    drain()
    return result.id, str(world.value("SELECT attempt_token FROM taskqueues.ended_jobs"))


def test_a_piece_can_be_sent_twice_and_only_with_its_attempts_token(app, attempt):
    append = servers_of(app).append_logs
    append(
        [LogPiece(attempt[0], str(uuid.uuid4()), "bad ", 0), LogPiece("gone", attempt[1], "x", 0)]
    )
    for _ in range(2):
        append([LogPiece(*attempt, "one ", 0), LogPiece(*attempt, "two", 4, is_last=True)])
    assert app.jobs.log(attempt[0]) == "one two"


def test_a_log_that_grows_slowly_keeps_its_start_and_its_end(app, world, attempt):
    writer = LogWriter(servers_of(app).append_logs)
    buffer = writer.begin(*attempt)
    written = "".join(f"é {n}\n" for n in range(200_000))
    for at in range(0, len(written), 77_777):
        buffer.write(written[at : at + 77_777])
        writer.store(open_too=True)
    writer.end(buffer)
    writer.store()
    kept = world.value("SELECT sum(size) FROM taskqueues.log_chunks")
    assert HEAD + TAIL - 10_000 <= kept <= HEAD + TAIL
    gap = f"\n[... {len(written) - kept:,} characters left out ...]\n"
    assert app.jobs.log(attempt[0]) == written[:HEAD] + gap + written[HEAD - kept :]


def test_a_read_just_after_the_end_waits_for_the_last_lines(app, world, attempt, monkeypatch):
    append = servers_of(app).append_logs
    append([LogPiece(*attempt, "a" * HEAD + "x" * TAIL, 0)])
    last = LogPiece(*attempt, "z" * TAIL, HEAD + TAIL, is_last=True)
    world.stop_clock_at(app.jobs.get(attempt[0]).ended_at + timedelta(seconds=1))
    clock = SimpleNamespace(monotonic=lambda: 0, sleep=lambda _: append([last]))
    monkeypatch.setattr(logs, "time", clock)
    log = app.jobs.log(attempt[0])
    assert [log.count(letter) for letter in "xz"] == [0, TAIL]


def test_ended_logs_wait_in_memory_only_up_to_a_limit(caplog):
    stored = []
    writer, text = LogWriter(stored.extend), "x" * (HEAD + TAIL)
    for number in range(70):
        buffer = writer.begin(str(number), "token")
        buffer.write(text)
        writer.end(buffer)
    with caplog.at_level(logging.WARNING):
        writer.store()
    assert len({piece.job_id for piece in stored}) == 64
    assert "6 jobs' logs lost lines" in caplog.text


def test_the_latest_attempts_logs_are_kept_until_the_job_is_pruned(app, world):
    result = retries.delay(26)
    drain()
    attempts = world.sql("SELECT DISTINCT attempt FROM taskqueues.log_chunks ORDER BY 1")
    assert attempts == [(n,) for n in range(3, 28)]
    assert app.jobs.log(result.id, 3).startswith("try 3\n")
    world.advance(2 * 86400)
    world.prune()
    assert not world.count("log_chunks")


def test_a_job_that_reuses_an_id_does_not_get_the_old_log(app):
    retries.apply_async([0], task_id="same")
    drain()
    assert app.jobs.log("same")
    add.apply_async([1, 2], task_id="same")
    assert app.jobs.log("same") == ""
