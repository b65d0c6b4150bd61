"""The plot of cost against size."""

from pathlib import Path

from matplotlib.figure import Figure

from bench.speed.rig import Figures

_LABELS = {
    "primary_key_read": "a primary-key read",
    "run_a_job": "running a job",
    "plain_celery": "plain Celery's task (control)",
}


def plot(fleet: Figures, path: Path) -> None:
    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    sizes = ["5,000 bots\n100,000 waiting jobs", "50,000 bots\n1,000,000 waiting jobs"]
    for name in fleet["large"]["microseconds"]:
        costs = [fleet[size]["microseconds"][name] for size in ("small", "large")]
        axes.plot(sizes, costs, marker="o", label=_LABELS.get(name, name))
    axes.set(ylabel="microseconds for one operation", ylim=0, xlim=(-0.3, 1.3))
    axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
