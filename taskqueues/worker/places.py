"""How many jobs a worker can run at once."""

from celery.worker.consumer import Consumer


def places_of(consumer: Consumer) -> int:
    pool = consumer.pool
    # In Celery 5.5, a gevent pool's `num_processes` counts only the greenlets that are running.
    size = pool.limit if pool.is_green else pool.num_processes
    most = getattr(consumer.controller, "max_concurrency", None)  # under --autoscale
    return int(most or size)
