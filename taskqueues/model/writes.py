"""All that sending can write, gathered so that it commits together."""

from dataclasses import dataclass, field

from taskqueues.model.records import NewChord, NewJob, NewWorkflow, Result


@dataclass
class Writes:
    jobs: list[NewJob] = field(default_factory=list)
    chords: list[NewChord] = field(default_factory=list)
    # More members for running chords, each with its header's id.
    joiners: list[tuple[str, list[str]]] = field(default_factory=list)
    workflows: list[NewWorkflow] = field(default_factory=list)
    results: dict[str, Result] = field(default_factory=dict)
    # The job or the chord whose failure those results stem from, if they are failures.
    cause_id: str | None = None

    def __bool__(self) -> bool:
        return bool(self.jobs) or not self.is_only_jobs

    @property
    def is_only_jobs(self) -> bool:
        return not (self.chords or self.joiners or self.workflows or self.results)

    def sends_so_far(self) -> "Writes":
        return Writes(self.jobs[:], self.chords[:], self.joiners[:], self.workflows[:])

    def undo_sends_since(self, earlier: "Writes") -> None:
        """Go back to what `sends_so_far` returned. Results stay."""
        self.jobs, self.chords = earlier.jobs[:], earlier.chords[:]
        self.joiners, self.workflows = earlier.joiners[:], earlier.workflows[:]
