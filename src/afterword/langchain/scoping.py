"""Works out whose memory a run uses, from its context or config and never from the model."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.config import get_config

from afterword.api.aio import AsyncScope
from afterword.api.handles import handle_of
from afterword.api.persistence import Caller, owners
from afterword.api.scope import Scope
from afterword.base import paths, validation
from afterword.base.paths import Labels
from afterword.base.serialization import fingerprint
from afterword.core import ScopeHandle
from afterword.errors import InvalidInputError
from afterword.langchain import fences


def settings(config: RunnableConfig | None) -> Mapping[str, Any]:
    """Return the `configurable` of the given config, or else of the run under way."""
    if config is None:
        with suppress(RuntimeError):
            config = get_config()
    return (config or {}).get("configurable") or {}


def thread_id(configurable: Mapping[str, Any]) -> str | None:
    given = configurable.get("thread_id")
    return None if given is None else validation.name(str(given), "`thread_id`")


def log_name(configurable: Mapping[str, Any], messages: Sequence[BaseMessage]) -> str:
    """Return the name of a run's thread. A run with no id is named after its first message."""
    if (name := thread_id(configurable)) is not None:
        return name
    if not messages or not messages[0].id:
        raise InvalidInputError("Give the run a `thread_id`, or its messages ids.")
    return f"run-{fingerprint(f'{messages[0].id} {messages[0].text}'):016x}"


def _named(configurable: Mapping[str, Any]) -> object:
    context = getattr(configurable.get("__pregel_runtime"), "context", None)
    named = (
        context.get("scope") if isinstance(context, Mapping) else getattr(context, "scope", None)
    )
    return configurable.get("scope") if named is None else named


def caller(base: ScopeHandle, configurable: Mapping[str, Any]) -> Caller:
    if (named := _named(configurable)) is None:
        return Caller(base.labels)
    is_scope = isinstance(named, Scope | AsyncScope)
    given = getattr(named, "labels", [named] if isinstance(named, str) else named)
    if not isinstance(given, tuple | list) or not (given or is_scope):
        raise InvalidInputError(
            "The run's `scope` must be a label, a non-empty tuple of labels or a scope, "
            f"not {validation.shown(named)}."
        )
    if not paths.contains(base.labels, labels := paths.check_labels(given)):
        raise InvalidInputError(
            f"The run names {paths.describe(labels)}, which is outside "
            f"{paths.describe(base.labels)}. Give all of its labels."
        )
    return Caller(base.labels, labels)


def missing_scope() -> InvalidInputError:
    return InvalidInputError(
        "This run names no scope, so it is not known whose memory to use. Pass "
        "context={'scope': ('acme', 'al')}, or put 'scope' beside 'thread_id' in its config."
    )


def resolve(
    base: ScopeHandle, configurable: Mapping[str, Any], *, starting: bool = False
) -> ScopeHandle:
    """Return the run's scope, and make it the owner of the run's thread if that has none.

    LangGraph drops `context` when it resumes a run. So unless the run is `starting`, it may name no
    scope, and then gets its thread's owner.
    """
    who, name, database = caller(base, configurable), thread_id(configurable), base.core.database
    if starting:
        who = Caller(who.base, who.claim)
        if who.named is None:
            raise missing_scope()
    fence, labels = fences.of_run(base, configurable), who.claim
    if name is not None:

        def has_state_from(moment: datetime) -> bool:
            return any(True for _ in fences.states_before(configurable, moment))

        with fence.applied() if fence else nullcontext():
            labels = owners.owner_of(database, name, who, has_state_from=has_state_from)
    if labels is None:
        raise missing_scope()
    if fence:
        fence.belongs_to(labels, name)
    named = _named(configurable)
    own = handle_of(named).also if isinstance(named, Scope | AsyncScope) else ()
    return ScopeHandle(base.core, labels, (*own, *base.also))


def writer(base: ScopeHandle) -> Labels | None:
    """Return the scope of the run under way, if erasing it would not reach what `base` keeps."""
    configurable = settings(None)
    try:
        labels = caller(replace(base, labels=()), configurable).named
    except InvalidInputError:
        return None  # The graph has a `scope` of its own, which names nobody.
    if labels is None and (name := thread_id(configurable)) is not None:
        labels = owners.known_owner(base.core.database, name)
    if labels is None or paths.contains(labels, base.labels):
        return None
    if fence := fences.of_run(base, configurable):
        fence.belongs_to(labels)
    return labels
