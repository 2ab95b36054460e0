"""Hands a run's messages to `agent`. `GraphMemory` and `MemoryMiddleware` both use this."""

import operator
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import takewhile
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    RemoveMessage,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
)
from langchain_core.runnables import RunnableConfig

from afterword.agent import corrections, recording, run_log
from afterword.agent.corrections import Correction
from afterword.agent.recording import UNRECORDED, Custody, MessageReader, Provenance, Recorder
from afterword.api.handles import Home, handle_of
from afterword.api.memory import other_scopes
from afterword.base import validation
from afterword.core import ScopeHandle
from afterword.errors import InvalidInputError
from afterword.langchain import fences, prompt, scoping, stubs
from afterword.prompt.options import Options


def _mark(message: BaseMessage) -> int:
    fields = message.__dict__
    return recording.mark(fields["type"], fields["content"], fields.get("tool_calls"))


_READER: MessageReader[BaseMessage] = MessageReader(
    shape="langchain",
    id=operator.attrgetter("id"),
    role=operator.attrgetter("type"),
    fields=operator.methodcaller("model_dump"),
    mark=_mark,
    is_forgotten=stubs.is_stand_in,
    is_left_unwritten=stubs.is_summary,
)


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

    def unanswered(self) -> list[int]:
        """Return the places of the user's logged messages that nothing has answered yet."""
        places = reversed(range(len(self.messages)))
        last = takewhile(lambda at: self.messages[at].type not in ("ai", "tool"), places)
        return [at for at in last if self.messages[at].type == "human" and self.serials[at] > 0]


def _as_messages(given: Any) -> Sequence[BaseMessage]:
    if not isinstance(given, list | tuple):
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
    def __init__(self, memory: Home, also: object, options: Options, *, records: bool) -> None:
        base = handle_of(memory)
        self.base = replace(base, also=(*base.also, *other_scopes(also)))
        self._options, self._records, self._recorder = options, records, Recorder(_READER)

    def record(
        self,
        given: Sequence[Any],
        config: RunnableConfig | None,
        *,
        encode: bool = True,
        is_blocked: bool = False,
        asked: Collection[str] | None = None,
    ) -> Recorded:
        """Record a state's messages. `asked` has the ids of the run's input, if those are known."""
        messages, settings = _as_messages(given), scoping.settings(config)
        scope = scoping.resolve(self.base, settings)
        name = scoping.log_name(settings, messages)
        if not self._is_recorded(settings):
            return Recorded(scope, name, messages, [UNRECORDED] * len(messages))

        def after_write(transaction: Any, serials: Sequence[int], new: Sequence[int]) -> None:
            places = reversed(range(len(messages)))
            requests = (at for at in places if messages[at].type == "human" and serials[at])
            if (start := next(requests, None)) is not None:
                replies = [serials[at] for at in new if at > start]
                run_log.withhold_replies(scope.core, transaction, serials[start], replies)
            for place in new:
                if found := rejection(messages, place):
                    exchange = Recorded(scope, name, messages, serials).exchange_up_to(place + 1)
                    corrections.keep(transaction, scope, name, *exchange, found)

        serials = self._recorder.record(
            scope,
            name,
            messages,
            checkpointed=bool(settings.get("__pregel_checkpointer")),
            after_write=after_write,
            encode=encode,
            provenance=Provenance(
                made_up=self._made_up(scope, name, messages, asked), is_blocked=is_blocked
            ),
            custody=_custody(settings, messages),
        )
        return Recorded(scope, name, messages, serials)

    def _is_recorded(self, settings: Mapping[str, Any]) -> bool:
        # An agent that a tool runs is spoken to by another model, not by the user.
        outer = str(settings.get("checkpoint_ns") or "").split("|")[:-1]
        return self._records and not any(step.startswith("tools:") for step in outer)

    def _made_up(
        self,
        scope: ScopeHandle,
        name: str,
        messages: Sequence[BaseMessage],
        asked: Collection[str] | None,
    ) -> set[int]:
        """Return the places of the human messages that are not the run's input."""
        if asked is None:
            return set()
        humans = {at: one.id for at, one in enumerate(messages) if one.type == "human" and one.id}
        others = [at for at, id in humans.items() if id not in asked]
        # Input that left the state before it was logged was rewritten, as the last of them.
        if gone := set(asked).difference(humans.values()):
            others = others[: -len(gone - self._recorder.logged(scope, name)) or None]
        return set(others)

    def begin(
        self, scope: ScopeHandle, given: Sequence[Any], earlier: Sequence[str] | None
    ) -> list[str]:
        """Return the ids of a run's input: the human messages after the last one that is logged.

        `earlier` has those of the run before. If the log lacks them, an error kept them from the
        model, as a guardrail's does, and they are logged as withheld.
        """
        messages, settings = _as_messages(given), scoping.settings(None)
        if not messages or not self._is_recorded(settings):
            return []
        logged = self._recorder.logged(scope, name := scoping.log_name(settings, messages))
        places = reversed(range(len(messages)))
        new = set(takewhile(lambda at: messages[at].id not in logged, places))
        if fences.other_saver(settings):
            new -= self._recorder.removed(scope, name, messages, _custody(settings, messages))[0]
        if earlier is None:
            # As a node, an agent keeps no state between runs. Any input but the last may be old.
            is_nested = "|" in settings.get("checkpoint_ns", "")
            is_node = is_nested and settings.get("__pregel_checkpointer")
            last = list(takewhile(lambda one: one.type == "human", reversed(messages)))
            earlier = [str(one.id) for one in last[1:]] if is_node else []
        if end := max((at + 1 for at in new if messages[at].id in earlier), default=0):
            self.record(messages[:end], None, encode=False, is_blocked=True, asked=earlier)
        asked = (messages[at] for at in sorted(new) if at >= end)
        return [one.id for one in asked if one.type == "human" and one.id]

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
        self,
        messages: Sequence[Any],
        correction: Correction,
        config: RunnableConfig | None,
        asked: Collection[str] | None = None,
    ) -> None:
        seen = self.record(messages, config, asked=asked)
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
        return prompt.build(recorded.scope, recorded.thread, shown, serials, system, self._options)


def call_named(messages: Sequence[BaseMessage], id: object) -> tuple[int, Any] | None:
    """Return the latest message that makes this call, and the call."""
    for place in range(len(messages) - 1, -1, -1):
        message = messages[place]
        for call in message.tool_calls if isinstance(message, AIMessage) else ():
            if call["id"] == id:
                return place, call
    return None


def rejection(messages: Sequence[BaseMessage], place: int) -> Correction | None:
    """Return the rejection at this place, if `HumanInTheLoopMiddleware` marked the message as one.

    Only the mark counts, so a tool cannot fake a rejection with its own words.
    """
    result, marks = messages[place], messages[place].additional_kwargs
    if not isinstance(result, ToolMessage) or marks.get("lc_source") != "hitl_interrupt_decision":
        return None
    if marks["lc_data"].get("decision") != "reject":
        return None
    found = call_named(messages[:place], result.tool_call_id)
    reason = result.text.partition("` with reason: ")[2].strip()
    return found and Correction(found[1], None, reason or None)
