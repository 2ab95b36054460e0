"""Hands a run's messages to `agent`. `GraphMemory` and `MemoryMiddleware` both use this."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from langchain_core.messages import BaseMessage, RemoveMessage, SystemMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig

from afterword.agent import corrections, recording
from afterword.agent.corrections import Correction
from afterword.agent.prompt import PromptSettings
from afterword.agent.recording import UNRECORDED, Custody, Recorder
from afterword.agent.tools import RECALL_REMOVED
from afterword.api.handles import Home, handle_of
from afterword.api.memory import other_scopes
from afterword.base import validation
from afterword.core import ScopeHandle
from afterword.errors import InvalidInputError
from afterword.langchain import fences, prompt, reviews, scoping, stubs
from afterword.records import Shape


def fields_of(message: BaseMessage) -> dict[str, Any]:
    """Return a message as the log holds it."""
    return message.model_dump() | ({"content": RECALL_REMOVED} if stubs.repeats(message) else {})


class _Reader:
    """Reads LangChain's messages for the recorder."""

    shape: Shape = "langchain"

    def id(self, message: BaseMessage) -> str | None:
        return message.id

    def role(self, message: BaseMessage) -> str:
        return message.type

    def text(self, message: BaseMessage) -> str:
        return message.text

    def mark(self, message: BaseMessage) -> int:
        fields = message.__dict__
        is_recalled = "artifact" in fields and stubs.repeats(message)
        content = RECALL_REMOVED if is_recalled else fields["content"]
        return recording.mark(fields["type"], content, fields.get("tool_calls"))

    def fields(self, message: BaseMessage) -> dict[str, Any]:
        return fields_of(message)

    def is_forgotten(self, message: BaseMessage) -> bool:
        return stubs.is_stand_in(message)

    def is_summary(self, message: BaseMessage) -> bool:
        return stubs.repeats(message) == "summary"


@dataclass(frozen=True, slots=True)
class Recorded:
    """A state's messages, each with its serial in the thread's log."""

    scope: ScopeHandle
    thread: str
    messages: Sequence[BaseMessage]
    serials: Sequence[int]

    def exchange_up_to(self, stop: int) -> tuple[str, Sequence[int]]:
        """Return the user's last request before `stop`, and the serials from there to `stop`."""
        earlier = self.messages[:stop]
        start = max((at for at, one in enumerate(earlier) if one.type == "human"), default=0)
        return earlier[start].text if earlier else "", self.serials[start:stop]


def _as_messages(given: Any) -> Sequence[BaseMessage]:
    if isinstance(given, Mapping) or not isinstance(given, list | tuple):
        raise InvalidInputError(
            f"Give the state's list of messages, not {validation.shown(given)}."
        )
    if all(issubclass(kind, BaseMessage) for kind in set(map(type, given))):
        return given
    try:
        return convert_to_messages(given)
    except (ValueError, NotImplementedError, KeyError) as error:
        raise InvalidInputError(f"The state holds something that is no message: {error}") from None


def _custody(settings: Mapping[str, Any], messages: Sequence[BaseMessage]) -> Custody:
    def places_before(moment: datetime) -> list[int]:
        older = fences.messages_before(settings, moment)
        return [at for at, one in enumerate(messages) if (one.id, one.text) in older]

    is_ours = isinstance(settings.get("__pregel_checkpointer"), fences.SavesHere)
    return Custody(is_ours, places_before)


class Runs:
    def __init__(
        self, memory: Home, also: object, settings: PromptSettings, *, records: bool
    ) -> None:
        base = handle_of(memory)
        self.base = replace(base, also=(*base.also, *other_scopes(also)))
        self._settings, self._records, self._recorder = settings, records, Recorder(_Reader())

    def record(
        self,
        given: Sequence[Any],
        config: RunnableConfig | None,
        *,
        encode: bool = True,
        is_blocked: bool = False,
    ) -> Recorded:
        messages, settings = _as_messages(given), scoping.settings(config)
        scope = scoping.resolve(self.base, settings)
        name = scoping.log_name(settings, messages)
        # An agent that a tool runs is spoken to by another model, not by the user.
        outer = str(settings.get("checkpoint_ns") or "").split("|")[:-1]
        if not self._records or any(step.startswith("tools:") for step in outer):
            return Recorded(scope, name, messages, [UNRECORDED] * len(messages))

        def keep_rejections(transaction: Any, serials: Sequence[int], new: Sequence[int]) -> None:
            for place in new:
                if found := reviews.rejection(messages, place):
                    exchange = Recorded(scope, name, messages, serials).exchange_up_to(place + 1)
                    corrections.keep(transaction, scope, name, *exchange, found)

        serials = self._recorder.record(
            scope,
            name,
            messages,
            checkpointed=bool(settings.get("__pregel_checkpointer")),
            after_write=keep_rejections,
            encode=encode,
            is_blocked=is_blocked,
            custody=_custody(settings, messages),
        )
        return Recorded(scope, name, messages, serials)

    def without_removed(self, scope: ScopeHandle, given: Sequence[Any]) -> list[BaseMessage]:
        """Return the update that takes removed messages out of another checkpointer's state.

        Those that open the state go. Later ones get a stand-in, so that calls keep their results.
        """
        messages, settings = _as_messages(given), scoping.settings(None)
        if not self._records or not messages or not fences.other_saver(settings):
            return []
        name, custody = scoping.log_name(settings, messages), _custody(settings, messages)
        gone, serials = self._recorder.removed(scope, name, messages, custody)
        first_kept = next((at for at, one in enumerate(serials) if one > 0), len(messages))
        return [
            RemoveMessage(str(messages[at].id))
            if at < first_kept
            else stubs.stand_in(stubs.stub(messages[at]), None)
            for at in sorted(gone)
            if messages[at].id and not stubs.is_stand_in(messages[at])
        ]

    def correct(
        self, messages: Sequence[Any], correction: Correction, config: RunnableConfig | None
    ) -> None:
        seen = self.record(messages, config)
        exchange = seen.exchange_up_to(len(seen.messages))
        with seen.scope.writing_text() as transaction:
            corrections.keep(transaction, seen.scope, seen.thread, *exchange, correction)

    def context(
        self, recorded: Recorded, shown: Sequence[BaseMessage], system: str | SystemMessage | None
    ) -> list[BaseMessage]:
        """Build the messages to send. `shown` is the state as other middleware has changed it."""
        serials = recorded.serials
        if len(shown) != len(serials) or not all(map(operator.is_, shown, recorded.messages)):
            by_id = {one.id: serial for one, serial in zip(recorded.messages, serials, strict=True)}
            serials = [by_id.pop(one.id, UNRECORDED) if one.id else UNRECORDED for one in shown]
        system = SystemMessage(system) if isinstance(system, str) else system
        return prompt.build(recorded.scope, recorded.thread, shown, serials, system, self._settings)
