"""The service's worker pools. Each scan has its own, so that the two scale apart."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Pool:
    queue: str
    concurrency: int

    def worker_arguments(self, name: str) -> list[str]:
        return [
            "worker",
            f"--hostname={name}@%h",
            f"--queues={self.queue}",
            f"--concurrency={self.concurrency}",
            "--loglevel=INFO",
            "--task-events",
            "--without-mingle",
            "--without-gossip",
        ]


POOLS = {
    "update-bot-matches": Pool("update-bot-matches", 2),
    "rescan-matching-task-sets": Pool("rescan-matching-task-sets", 2),
    "system": Pool("taskqueues-system", 2),
    "default": Pool("celery", 2),
}
