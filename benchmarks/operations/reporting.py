"""What reporting one operation costs, with and without a listener, beside a warm recall."""

import logging
import os
import timeit

from afterword import Memory
from afterword.api.handles import handle_of

MESSAGES, REPEATS = 200, 7


def microseconds(call, number):
    return min(timeit.repeat(call, number=number, repeat=REPEATS)) / number * 1e6


def main() -> None:
    with Memory(":memory:") as memory:
        al = memory.scope("al")
        al.thread("t").add([f"My parcel number {number} is late." for number in range(MESSAGES)])
        scope = handle_of(al)

        def report() -> None:
            with scope.observed("recall") as work:
                work.returned(())

        def show(what: str, number: int) -> None:
            print(f"{what}: {microseconds(report, number):.1f} µs")

        print(f"A recall: {microseconds(lambda: al.recall('Which parcel is late?'), 20):,.0f} µs")
        show("No listener", 20_000)
        from opentelemetry import metrics, trace

        show("No listener, with OpenTelemetry's API imported", 20_000)
        log = logging.getLogger("afterword")
        log.addHandler(logging.FileHandler(os.devnull))
        log.setLevel(logging.INFO)
        show("A log line", 2_000)
        log.setLevel(logging.WARNING)
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import InMemoryMetricReader
        from opentelemetry.sdk.trace import TracerProvider

        trace.set_tracer_provider(TracerProvider())
        metrics.set_meter_provider(MeterProvider([InMemoryMetricReader()]))
        show("A span and a duration, before their export", 2_000)


if __name__ == "__main__":
    main()
