"""The demo's jobs that share a worker's GPUs."""

from itertools import combinations

from taskqueues.local.demo.stage import Stage
from taskqueues.local.demo.tasks import train

TWO_GPUS = ("--device=gpu=0", "--device=gpu=1", "--concurrency=3")

_JOBS = 3


def show_shared_gpus(stage: Stage) -> str | None:
    for _ in range(_JOBS):
        train.apply_async(dimensions={"pool": "demo"})
    stage.wait("the GPU jobs", lambda: len(stage.notes_of("train")) == _JOBS)
    runs = sorted(
        (float(a), float(b), gpu) for a, b, gpu in map(str.split, stage.notes_of("train"))
    )
    stage.console.print(
        f"\n{_JOBS} jobs each needed one of gpu-box's two GPUs. They are only names here."
    )
    for began, ended, gpu in runs:
        stage.console.print(
            f"  GPU {gpu}: {began - runs[0][0]:.1f} s to {ended - runs[0][0]:.1f} s"
        )
    clash = any(a[2] == b[2] and b[0] < a[1] for a, b in combinations(runs, 2))
    return "two jobs held one GPU" if clash else None
