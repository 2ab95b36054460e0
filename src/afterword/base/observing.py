"""Reports each piece of work as a log line, a span and a duration, if anyone is listening.

A report holds names from this code, counts, times and the types of errors. It never holds an
argument or an error's message, since those can quote what is remembered.
"""

import dataclasses
import functools
import hashlib
import inspect
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self, TypeVar
from weakref import WeakKeyDictionary

from afterword.base import paths
from afterword.base.paths import Labels
from afterword.records import Forgotten, Imported, Recalled

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.metrics import Histogram, MeterProvider
    from opentelemetry.trace import Span, Tracer, TracerProvider

Value = str | int | bool | tuple[str, ...]
# Returns an object that is the same for all the work of an agent's turn, if one is under way.
TurnFinder = Callable[[], object]

OPERATIONS, JOBS, REQUESTS, MODELS = (
    logging.getLogger(f"afterword.{name}") for name in ("operations", "jobs", "requests", "models")
)
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
# Each histogram's unit and buckets. The last three are as OpenTelemetry's conventions give them.
_HISTOGRAMS: dict[str, tuple[str, tuple[float, ...]]] = {
    "afterword.operation.duration": ("s", _SECONDS),
    "http.server.request.duration": (
        "s",
        (0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10),
    ),
    "gen_ai.client.operation.duration": ("s", tuple(0.01 * 2**power for power in range(14))),
    "gen_ai.client.token.usage": ("{token}", tuple(4**power for power in range(14))),
}
# An application that sets a provider has imported the API, or names the provider in a variable.
# Otherwise the API is not even imported.
_IS_NAMED = any(f"OTEL_PYTHON_{one}_PROVIDER" in os.environ for one in ("TRACER", "METER"))
_turns: "WeakKeyDictionary[object, Context]" = WeakKeyDictionary()
_turns_lock = threading.Lock()
Class = TypeVar("Class", bound=type)


def _tracer() -> "Tracer | None":
    trace = sys.modules.get("opentelemetry.trace")
    if _IS_NAMED:
        from opentelemetry import trace
    # Another thread may be halfway through importing it.
    current = getattr(trace, "get_tracer_provider", None)
    return _tracer_of(current()) if current else None


@lru_cache(maxsize=4)
def _tracer_of(provider: "TracerProvider") -> "Tracer | None":
    return None if _is_idle(provider) else provider.get_tracer("afterword")


def _histograms() -> "Mapping[str, Histogram] | None":
    metrics = sys.modules.get("opentelemetry.metrics")
    if _IS_NAMED:
        from opentelemetry import metrics
    current = getattr(metrics, "get_meter_provider", None)
    return _histograms_of(current()) if current else None


@lru_cache(maxsize=4)
def _histograms_of(provider: "MeterProvider") -> "Mapping[str, Histogram] | None":
    if _is_idle(provider):
        return None
    meter = provider.get_meter("afterword")
    return {
        name: meter.create_histogram(name, unit, explicit_bucket_boundaries_advisory=buckets)
        for name, (unit, buckets) in _HISTOGRAMS.items()
    }


def _is_idle(provider: object) -> bool:
    """Whether a provider is one of the API's own, which stand in until a real one is set."""
    return type(provider).__module__.startswith(("opentelemetry.trace", "opentelemetry.metrics"))


@lru_cache(maxsize=4096)
def scope_id(labels: Labels) -> str:
    """Name a scope without its labels, which are often people's names or addresses."""
    return hashlib.sha256(paths.to_path(labels).encode()).hexdigest()[:12]


class Work:
    """A piece of work that nobody watches, as a context manager. Reporting it does nothing."""

    __slots__ = ()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        pass

    def note(self, details: Mapping[str, Value]) -> None:
        """Add details, such as counts, to the span and the log line."""

    def classify(self, name: str, dimensions: Mapping[str, Value]) -> None:
        """Give the work its final name, and attributes by which its duration is grouped too."""

    def returned(self, result: object) -> None:
        """Note how much a result holds."""

    def used(self, input_tokens: int, output_tokens: int, finish_reason: str | None) -> None:
        """Note what a model's answer cost, and why it ended."""


_UNWATCHED = Work()


@dataclasses.dataclass(slots=True)
class _Watched(Work):
    name: str
    log: logging.Logger
    level: int
    histogram: str
    dimensions: dict[str, Value]
    details: dict[str, Value] = dataclasses.field(default_factory=dict)
    kind: str = "INTERNAL"
    turn: TurnFinder | None = None
    # The headers of a request, which may name the caller's span.
    headers: Mapping[str, str] | None = None
    _span: "Span | None" = None
    _token: Any = None
    _began: float = 0.0

    def __enter__(self) -> Self:
        if tracer := _tracer():
            from opentelemetry import context, trace

            self._span = tracer.start_span(
                self.name,
                self._parent(tracer),
                trace.SpanKind[self.kind],
                {**self.dimensions, **self.details},
            )
            self._token = context.attach(trace.set_span_in_context(self._span))
        self._began = time.perf_counter()
        return self

    def _parent(self, tracer: "Tracer") -> "Context | None":
        """Find a parent for work that runs in no span. None stands for the current context."""
        from opentelemetry import propagate, trace

        if trace.get_current_span().get_span_context().is_valid:
            return None
        if self.headers is not None:
            return propagate.extract(self.headers)
        if self.turn is None or (turn := self.turn()) is None:
            return None
        with _turns_lock:
            if turn not in _turns:
                # Not every framework tells when a turn ends, so this span only marks its start.
                (span := tracer.start_span("afterword.turn")).end()
                _turns[turn] = trace.set_span_in_context(span)
            return _turns[turn]

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        seconds = time.perf_counter() - self._began
        if kind is not None:
            self.dimensions["error.type"] = kind.__name__
        fields = {**self.dimensions, **self.details}
        if histograms := _histograms():
            histograms[self.histogram].record(seconds, self.dimensions)
        if self.log.isEnabledFor(self.level):
            shown = "".join(
                f" {name.removeprefix('afterword.')}={value}"
                for name, value in fields.items()
                if name not in _IN_THE_NAME
            )
            extra = {"afterword": {**fields, "seconds": seconds}}
            self.log.log(self.level, "%s %.1f ms%s", self.name, 1000 * seconds, shown, extra=extra)
        if self._span is not None:
            from opentelemetry import context, trace

            self._span.set_attributes(fields)
            if "error.type" in fields:
                self._span.set_status(trace.StatusCode.ERROR)
            context.detach(self._token)
            self._span.end()

    def note(self, details: Mapping[str, Value]) -> None:
        self.details.update(details)

    def classify(self, name: str, dimensions: Mapping[str, Value]) -> None:
        self.name = name
        self.dimensions.update(dimensions)
        if self._span is not None:
            self._span.update_name(name)

    def returned(self, result: object) -> None:
        if isinstance(result, list | tuple | Recalled):
            self.details["afterword.results"] = len(result)
        elif isinstance(result, Forgotten | Imported):
            counts = ((one.name, getattr(result, one.name)) for one in dataclasses.fields(result))
            self.note(
                {f"afterword.{name}": one for name, one in counts if type(one) is int and one}
            )

    def used(self, input_tokens: int, output_tokens: int, finish_reason: str | None) -> None:
        if finish_reason:
            self.details["gen_ai.response.finish_reasons"] = (finish_reason,)
        # A model that does not count its tokens gives 0, which is no measurement.
        for kind, count in (("input", input_tokens), ("output", output_tokens)):
            if count:
                self.details[f"gen_ai.usage.{kind}_tokens"] = count
            if count and (histograms := _histograms()):
                dimensions = {**self.dimensions, "gen_ai.token.type": kind}
                histograms["gen_ai.client.token.usage"].record(count, dimensions)


# A log line opens with the work's name, and does not repeat these.
_IN_THE_NAME = {
    "afterword.operation",
    "gen_ai.operation.name",
    "gen_ai.request.model",
    "http.request.method",
    "http.route",
    "url.scheme",
}


def _is_watched(log: logging.Logger, level: int) -> bool:
    return log.isEnabledFor(level) or _tracer() is not None or _histograms() is not None


def operation(
    name: str,
    labels: Labels | None = None,
    turn: TurnFinder | None = None,
    *,
    level: int = logging.INFO,
    log: logging.Logger = OPERATIONS,
) -> Work:
    """Watch one of Afterword's own operations, such as "recall", in the scope with these labels."""
    if not _is_watched(log, level):
        return _UNWATCHED
    return _Watched(
        f"afterword.{name}",
        log,
        level,
        "afterword.operation.duration",
        {"afterword.operation": name},
        {} if labels is None else {"afterword.scope": scope_id(labels)},
        turn=turn,
    )


def model_call(action: str, model: str, provider: str) -> Work:
    """Watch a call to a model, where `action` is "chat" or "embeddings"."""
    if not _is_watched(MODELS, logging.INFO):
        return _UNWATCHED
    dimensions: dict[str, Value] = {
        "gen_ai.operation.name": action,
        "gen_ai.provider.name": provider,
        "gen_ai.request.model": model,
    }
    histogram = "gen_ai.client.operation.duration"
    return _Watched(f"{action} {model}", MODELS, logging.INFO, histogram, dimensions, kind="CLIENT")


def provider_of(client: object) -> str:
    """Name whose model an object calls, by the package that it comes from."""
    module = type(client).__module__
    if module.startswith("afterword.models.") and module.endswith("_chat"):
        return module.rpartition(".")[2].removesuffix("_chat")
    package = module.partition(".")[0]
    return package.removeprefix("langchain_") if package.startswith("langchain_") else "other"


def request(method: str, scheme: str, headers: Mapping[str, str], level: int) -> Work:
    """Watch an HTTP request that the server answers."""
    if not _is_watched(REQUESTS, level):
        return _UNWATCHED
    dimensions: dict[str, Value] = {"http.request.method": method, "url.scheme": scheme}
    histogram = "http.server.request.duration"
    return _Watched(method, REQUESTS, level, histogram, dimensions, kind="SERVER", headers=headers)


def observed(prefix: str, *, quiet: str = "", skip: str = "") -> Callable[[Class], Class]:
    """Report each public method as `prefix.name`. Both options are names parted by spaces.

    The `quiet` ones are logged only for debugging. Those to `skip` do no work, or report their own.
    """

    def decorate(cls: Class) -> Class:
        for name, method in list(vars(cls).items()):
            if inspect.isfunction(method) and name[0] != "_" and name not in skip.split():
                level = logging.DEBUG if name in quiet.split() else logging.INFO
                setattr(cls, name, _reporting(method, f"{prefix}.{name}", level))
        return cls

    return decorate


def _reporting(method: Callable[..., Any], name: str, level: int) -> Callable[..., Any]:
    @functools.wraps(method)
    def reported(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        scope = getattr(self, "_scope", None)
        with scope.observed(name, level) if scope else operation(name, level=level) as work:
            if kwargs.get("dry_run"):
                work.note({"afterword.dry_run": True})
            work.returned(result := method(self, *args, **kwargs))
            return result

    return reported
