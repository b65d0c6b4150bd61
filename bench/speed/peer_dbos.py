"""DBOS Transact's functions. They run in the caller's process, which spares them DBOS's queue."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dbos import DBOS, SQLAlchemyDatasource

from bench.speed import marks, ours


@contextmanager
def launched(url: str) -> Iterator[Callable[[int, bool], int]]:
    """Yield the counterpart of `ours.function`."""
    for variable in [name for name in os.environ if name.startswith("DBOS")]:
        del os.environ[variable]  # they could connect it to a hosted service
    DBOS(
        config={
            "name": "bench",
            "system_database_url": url,
            "enable_otlp": False,
            "log_level": "WARNING",
        }
    )
    source = SQLAlchemyDatasource.create(url)

    def write_row(number: int) -> int:
        return ours.write_row(source.sql_session(), number)

    empty_step = DBOS.step()(marks.step)
    # The isolation level is that of our steps. Its default is SERIALIZABLE.
    writing_step = source.transaction(write_row, isolation_level="READ COMMITTED")

    def function(steps: int, writes: bool) -> int:
        return sum((writing_step if writes else empty_step)(number) for number in range(steps))

    workflow = DBOS.workflow()(function)
    DBOS.launch()
    try:
        yield workflow
    finally:
        DBOS.destroy()
        source.engine.dispose()
