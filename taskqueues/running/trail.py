"""What one attempt has met on its way through a job's named parts."""

from dataclasses import dataclass, field


@dataclass
class Trail:
    names: set[str] = field(default_factory=set)
    # The errors that parts have raised: a wait's with its name, and a step's with None.
    raised: list[tuple[BaseException, str | None]] = field(default_factory=list)
    failed_waits: tuple[str, ...] = ()

    def note_failure(self, error: BaseException | None) -> None:
        """Find the waits whose errors have ended the task, as they were or in another's guise.

        An error that the task has handled is not among them, even if a step in its handler failed.
        """
        names = {id(raised): name for raised, name in self.raised}
        seen = set[int]()
        while names and error and id(error) not in seen:
            if id(error) in names:
                self.failed_waits += (name,) if (name := names[id(error)]) else ()
                return
            seen.add(id(error))
            for member in error.exceptions if isinstance(error, BaseExceptionGroup) else ():
                self.note_failure(member)
            error = error.__cause__ or error.__context__
