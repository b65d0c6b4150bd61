"""The demo's long job, whose worker is shut down halfway."""

from itertools import groupby

from taskqueues.local.demo.stage import Stage
from taskqueues.local.demo.tasks import EPOCHS, fine_tune


def show_checkpoint(stage: Stage) -> str | None:
    job_id = fine_tune.apply_async(dimensions={"pool": "demo", "os": "Linux"}).id

    def epochs() -> list[list[str]]:
        return [note.split() for note in stage.notes_of(job_id)]

    stage.wait("the first checkpoints", lambda: len(epochs()) >= EPOCHS // 2)
    first = epochs()[0][0]
    stage.console.print(
        f"\nA job of {EPOCHS} epochs saves a checkpoint after each. Sending SIGTERM to {first} ..."
    )
    stage.stack.retire([role for role in stage.stack.roles if role.name == first])
    stage.wait("the last epoch", lambda: epochs()[-1][1] == str(EPOCHS))
    for worker, done in groupby(epochs(), key=lambda note: note[0]):
        stage.console.print(f"  {worker} did epochs {' '.join(epoch for _, epoch in done)}")
    if [int(epoch) for _, epoch in epochs()] != list(range(1, EPOCHS + 1)):
        return "the long job did not go on from its checkpoint"
    return "the long job stayed on its worker" if epochs()[-1][0] == first else None
