"""With this variable, both apps run under a tracing library that samples nothing."""

import os
from typing import Any

VARIABLE = "BENCH_TRACING"
LIBRARIES = ("sentry", "opentelemetry")


def install() -> None:
    if os.environ.get(VARIABLE) == "sentry":
        import sentry_sdk
        from sentry_sdk.integrations.celery import CeleryIntegration

        integrations = [CeleryIntegration()]
        sentry_sdk.init(
            traces_sample_rate=0, integrations=integrations, auto_enabling_integrations=False
        )
    elif os.environ.get(VARIABLE) == "opentelemetry":
        from opentelemetry.instrumentation.celery import CeleryInstrumentor
        from opentelemetry.sdk.trace import TracerProvider, sampling

        instrumentor: Any = CeleryInstrumentor
        instrumentor().instrument(tracer_provider=TracerProvider(sampling.ALWAYS_OFF))
