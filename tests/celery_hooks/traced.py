"""The tests' project under a real tracing library, whose spans are kept in memory and then noted.

Run as a program, it enqueues from three requests, and prints their traces.
"""

import asyncio
import json
import os
import sys
from contextlib import contextmanager

from celery import chord, signals

from taskqueues import enqueue, enqueue_many
from tests.project import add, app, folder, sleeps, total


def note(name, trace):
    with (folder() / "spans").open("a") as file:
        file.write(json.dumps([name, trace]) + "\n")


if os.environ["PROJECT_TRACING"] == "sentry":
    import sentry_sdk
    from sentry_sdk.integrations.celery import CeleryIntegration
    from sentry_sdk.integrations.sqlalchemy import SqlalchemyIntegration
    from sentry_sdk.transport import Transport

    class InMemory(Transport):
        def capture_envelope(self, envelope):
            for item in envelope:
                for span in item.payload.json["items"] if item.type == "span" else ():
                    if span["is_segment"] and span["name"] != "request":
                        note(span["name"], span["trace_id"])

    sentry_sdk.init(
        transport=InMemory(),
        traces_sample_rate=1,
        integrations=[CeleryIntegration(), SqlalchemyIntegration()],
        auto_enabling_integrations=False,
    )

    @contextmanager
    def request():
        sentry_sdk.new_trace()
        with sentry_sdk.start_span(name="request") as span:
            yield span.trace_id

    def current_trace():
        return sentry_sdk.get_traceparent().partition("-")[0]

else:
    from opentelemetry.instrumentation.celery import CeleryInstrumentor
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
    from opentelemetry.trace import get_current_span

    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    CeleryInstrumentor().instrument(tracer_provider=provider)

    @signals.task_postrun.connect
    def note_spans(**_):
        for span in exporter.get_finished_spans():
            if span.name.startswith("run/"):
                note(span.name.removeprefix("run/"), f"{span.context.trace_id:032x}")
        exporter.clear()

    @contextmanager
    def request():
        with provider.get_tracer("test").start_as_current_span("request") as span:
            yield f"{span.context.trace_id:032x}"

    def current_trace():
        return f"{get_current_span().get_span_context().trace_id:032x}"


@app.task(name="tests.awaits")
async def awaits():
    """Return the trace that is current in the job, in a task of its own, and in a thread."""

    async def in_a_task():
        await asyncio.sleep(0.2)
        return current_trace()

    return [*await asyncio.gather(in_a_task(), asyncio.to_thread(current_trace)), current_trace()]


if __name__ == "__main__" and sys.argv[1:]:
    for _ in range(10):
        with request() as trace:
            print(trace, awaits.delay().id)
elif __name__ == "__main__":
    for _ in range(3):
        with request() as trace, app.engine.begin() as connection:
            enqueue(connection, add.s(1, 2))
            enqueue_many(connection, [add.s(1, 2), add.s(3, 4)])
            enqueue(connection, chord([sleeps.s(0), sleeps.s(0.5)], total.si([])))
            print(trace)
