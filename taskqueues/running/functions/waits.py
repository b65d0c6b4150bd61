"""Beginning calls, sleeps, races and deferred jobs, and suspending the job until a wait is over.

An async function may wait in one branch while others still work. The waiting branch then lets them
go on, and the job is suspended only when no step is running.
"""

import time
from collections.abc import Callable
from concurrent.futures import Future

from taskqueues.db.fenced import FencedSession
from taskqueues.model.attempts import Claim, Ending, Outcome
from taskqueues.model.saved import Kind, PartRequest, Saved, own_name
from taskqueues.model.text import show
from taskqueues.running.functions import branches
from taskqueues.running.functions.parts import Parts

# The time for a branch to get from one part to the next, if it does nothing else.
_TICK = 0.01
# How long a branch that is neither in a step nor in a wait may keep the job from being suspended.
_PATIENCE = 2
# While the job cannot be suspended: the least time between two checks of the same wait.
_ASK_EVERY = 0.25


def begin(parts: Parts, part: PartRequest, complete: Callable[[PartRequest], PartRequest]) -> bool:
    """Begin a part, unless an earlier attempt has. Return whether this one did.

    `complete` adds what is costly to build, such as a call's jobs.
    """
    is_saved = part.name in parts.saved
    try:
        parts.reach(part.name, is_saved=is_saved, goes_on=part.kind in (Kind.CALL, Kind.DEFER))
        if not is_saved:
            _ask(parts, complete(part), with_session=parts.session.is_for(None))
    except Exception:
        parts.free_name(part.name)
        raise
    return not is_saved


def resume(parts: Parts, part: PartRequest) -> bool:
    """Ask for the result of a call that has begun, or cancel it. Return whether that was new."""
    saved = parts.saved[part.name]
    is_saved = bool(saved.ended_at or saved.error) if part.cancel else saved.is_awaited
    parts.reach(part.name, is_saved=is_saved)
    if not is_saved:
        _ask(parts, part, with_session=parts.session.is_for(None))
    return not is_saved


def value_of(parts: Parts, part: PartRequest, *, has_asked: bool) -> str:
    """Return a wait's value as JSON, or raise its error. If it is not over, end the attempt."""
    parts.order.wait_for_turn(part.name)
    if not (has_asked or parts.saved[part.name].ended_at):
        _ask(parts, part, with_session=False)
    while not (saved := parts.saved[part.name]).ended_at:
        _suspend_when_idle(parts, part)
        _ask(parts, part, with_session=False)
    if saved.error:
        raise parts.errors.error_of(saved)
    return saved.value or "null"


def refuse_race(parts: Parts, name: str, *, is_bounded: bool) -> None:
    """Fail the job if asyncio is to decide how a wait ends. It is not there while the job waits."""
    if not is_bounded and branches.timeouts():
        parts.fail(
            f"{show(name)} waits under asyncio.timeout or wait_for, whose timer does not run while "
            "the job is suspended; give the wait its own timeout=",
        )
    if branches.is_in_race():
        parts.fail(
            f"{show(name)} waits under asyncio.wait(FIRST_COMPLETED) or as_completed, whose winner "
            "is not saved; use job.first",
        )


def _ask(parts: Parts, part: PartRequest, *, with_session: bool) -> None:
    def write(claim: Claim, session: FencedSession | None) -> list[Saved]:
        numbered = part._replace(number=parts.number_of(part.name))
        saved = parts.run.servers.request_part(claim, numbered, session)
        return [saved] if saved else []

    parts.commit(write, with_session=with_session)
    if (saved := parts.saved[part.name]).ended_at and not saved.error and part.kind != Kind.DEFER:
        parts.note_progress()


def _suspend_when_idle(parts: Parts, part: PartRequest) -> None:
    """Suspend the job once its other branches are idle. Return if it is time to ask again."""
    assert parts.run.claim
    branch = branches.lineage()[0]
    parts.waiting[branch] = part.name
    try:
        if branches.can_wait() and (parts.running or branches.has_several()):
            if not _let_others_go_on(parts):
                return
        elif parts.running:
            parts.fail(
                f"{show(own_name(part.name))} waits while a step runs on an event loop that the "
                "task has started; make the task itself `async def`",
            )
        parts.save_cancelled()
        names = tuple(dict.fromkeys(parts.waiting.values()))
        parts.leave(Ending(parts.run.claim.id, Outcome.SUSPENDED, waits_for=names))
    finally:
        del parts.waiting[branch]


def _let_others_go_on(parts: Parts) -> bool:
    """Return True once the job can be suspended, or False after a while."""
    began = time.monotonic()
    while time.monotonic() - began < max(_ASK_EVERY, 2 * _TICK * len(parts.waiting)):
        active_at, is_busy = parts.active_at, parts.running or not branches.is_awaited()
        parts.signals.add(signal := Future[None]())
        try:
            branches.wait(signal, _ASK_EVERY if is_busy else _TICK)
        finally:
            parts.signals.discard(signal)
        parts.leave_if_left()
        if is_busy or parts.running or parts.active_at != active_at:
            continue
        if time.monotonic() - active_at > _PATIENCE or parts.waiting.keys() >= branches.others():
            return True
    return False
