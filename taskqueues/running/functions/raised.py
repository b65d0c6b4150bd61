"""Deciding which of the errors that parts have raised are to stand.

Each error is saved before the function sees it. If the function then *acts* on it, by going on to
another part, the error stands for good: a booking that was refunded must never be tried again. If
the attempt fails before that, the part is opened again, so that a retry does it anew.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field

from celery.exceptions import Retry

from taskqueues.model.messages.exceptions import rebuild
from taskqueues.model.messages.payload import from_json
from taskqueues.model.saved import Kind, Saved, own_name
from taskqueues.model.text import show
from taskqueues.running.functions import branches


@dataclass
class _Raised:
    error: BaseException
    part: Saved
    # True if an earlier attempt began some part after this error.
    was_followed: bool
    is_followed: bool = False
    lineage: branches.Lineage = field(default_factory=branches.lineage)
    gathers: dict[object, object] = field(default_factory=branches.gathers)


class RaisedErrors:
    """The errors that this attempt's parts have raised, and that the function has not acted on."""

    def __init__(self, saved: list[Saved]) -> None:
        starts = (x.started_at for x in saved if x.started_at and x.kind != Kind.CHECKPOINT)
        self._latest_start = max(starts, default=None)
        self._raised: list[_Raised] = []
        # What the task's function has raised.
        self.failure: BaseException | None = None

    def add(self, error: BaseException, part: Saved) -> None:
        latest, ended_at = self._latest_start, part.ended_at
        self._raised.append(_Raised(error, part, bool(latest and ended_at and ended_at < latest)))

    def error_of(self, part: Saved) -> Exception:
        """Return a part's saved error, for the caller to raise."""
        record = from_json(part.error or "")
        error = rebuild(record["result"])
        if part.kind in (Kind.CALL, Kind.STEP):
            origin = f"It came from the {part.kind} {show(own_name(part.name))}."
            error.add_note(f"{origin}\n{record['traceback'] or ''}")
        self.add(error, part)
        return error

    def note_next_part(self) -> None:
        """The function goes on to a part. So it has acted on each error but other branches'."""
        self.note_use_in_handler()
        self._raised = [x for x in self._raised if not branches.has_seen_end_of(x.lineage)]
        gathers = branches.gathers() if self._raised else {}
        for each in self._raised:
            # The members of a `gather` do not see each other's errors. One may begin its part only
            # now because it has waited for a semaphore.
            each.is_followed |= not any(
                any(error is each.error for error in _chain_of(branches.error_of(member)))
                for gather, member in each.gathers.items()
                if gather in gathers
            )

    def note_use_in_handler(self) -> None:
        """The function uses a part. If that is in an `except` block, it has acted on that error."""
        if self._raised:
            handled = set(map(id, _chain_of(sys.exception())))
            self._raised = [each for each in self._raised if id(each.error) not in handled]

    def to_open_again(self, *, has_caught_up: bool) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Return the names of the waits that have failed the attempt, and of the other parts.

        An attempt that has not reached all the saved parts may have stopped short of acting on an
        error again, so it goes by what earlier attempts did.
        """
        passed_on = set(map(id, _members_of(self.failure)))
        causes, waits, others = set(map(id, _chain_of(self.failure))), list[str](), list[str]()
        for each in self._raised:
            was_followed = each.was_followed and not has_caught_up
            is_cause = id(each.error) in (passed_on if was_followed else causes)
            if is_cause or not (each.is_followed or was_followed):
                (waits if is_cause and each.part.kind != Kind.STEP else others).append(
                    each.part.name
                )
        return tuple(waits), tuple(others)


def _members_of(error: BaseException | None) -> Iterator[BaseException]:
    """Yield the error, and those that it holds as a group or as the reason for a retry."""
    if error:
        yield error
        for member in error.exceptions if isinstance(error, BaseExceptionGroup) else ():
            yield from _members_of(member)
        if isinstance(error, Retry) and isinstance(error.exc, BaseException):
            yield from _members_of(error.exc)


def _chain_of(error: BaseException | None) -> Iterator[BaseException]:
    seen, left = set[int](), [error]
    while left:
        for each in _members_of(left.pop()):
            if id(each) not in seen:
                seen.add(id(each))
                yield each
                left += [each.__cause__, each.__context__]
