"""The demo's limit and fair share."""

from sqlalchemy.orm import Session

from taskqueues.api.enqueue import enqueue_many
from taskqueues.local.demo.stage import Stage
from taskqueues.local.demo.tasks import VENDOR_RATE, app, call_vendor

_JOBS = {"big": 12, "small": 3}


def show_flow_control(stage: Stage) -> list[str | None]:
    with Session(app.engine) as session, session.begin():
        for tenant, jobs in _JOBS.items():
            calls = [call_vendor.s()] * jobs
            enqueue_many(session, calls, dimensions={"pool": "demo"}, tags={"tenant": tenant})
    stage.wait("the vendor's jobs", lambda: len(stage.notes_of("vendor")) == sum(_JOBS.values()))
    starts = sorted((float(at), who) for who, at in map(str.split, stage.notes_of("vendor")))
    order, seconds = [who for _, who in starts], starts[-1][0] - starts[0][0]
    stage.console.print(
        f"\nTenant 'big' sent {_JOBS['big']} jobs and then 'small' sent {_JOBS['small']}, under a "
        f"limit of {VENDOR_RATE}/s. {len(stage.bots)} workers took {seconds:.1f} s to start them:"
        f"\n  {' '.join(order)}"
    )
    return [
        "the limit did not hold" if seconds < (len(order) - 1) / VENDOR_RATE - 1 else None,
        "the small tenant waited for the big one" if order[-1] == "small" else None,
    ]
