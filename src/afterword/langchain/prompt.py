"""Fits a state's messages into a budget. Those that fit whole reach the model as they are."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from langchain_core.messages import BaseMessage, SystemMessage

from afterword.agent.prompt import Stretch, assemble, blanked, is_within, rendered
from afterword.agent.recording import LEFT_OUT
from afterword.base.message_formats import FORGOTTEN
from afterword.core import ScopeHandle
from afterword.langchain import stubs
from afterword.operations.context import formats
from afterword.operations.context.blocks import text_block
from afterword.operations.context.parsing import turns
from afterword.operations.context.reading import Ends, Enough
from afterword.operations.context.turns import Turn
from afterword.prompt.options import Options
from afterword.records import Role

_FIRST_PAGE = 16
_ROLES: dict[str, Role] = {"human": "user", "ai": "assistant"}


class _StateReader:
    """Turns the state's last messages into turns, and turns back into those messages."""

    def __init__(
        self, held: Sequence[tuple[int, BaseMessage]], render: Callable[[Any], Any]
    ) -> None:
        self._held, self._render = held, render
        self._sources: dict[int, tuple[Turn, BaseMessage]] = {}

    def read(self, enough: Enough, skip: Sequence[Stretch]) -> Ends:
        kept = [one for one in self._held if not is_within(one[0], skip)]
        asking = next((at for at in reversed(range(len(kept))) if kept[at][1].type == "human"), 0)
        self._serials, self._sources = [serial for serial, _ in kept], {}
        self._messages = [
            stubs.with_results(one, self._render if at >= asking else blanked)
            for at, (_, one) in enumerate(kept)
        ]
        found: list[Turn] = []
        stop = len(self._messages)
        while stop > 0 and not (found and enough(found)):
            start = max(stop - max(_FIRST_PAGE, len(found) // 4), 0)
            while start > 0 and self._messages[start].type != "human":
                start -= 1
            found[:0], stop = self._exchanges(start, stop), start
        return Ends("", found, whole=stop == 0)

    def _exchanges(self, start: int, stop: int) -> list[Turn]:
        """Read whole exchanges. Most are plain text, which is many times faster to read."""
        messages = self._messages[start:stop]
        # Turns are told apart by serial, so one that was not recorded gets its own.
        serials = [self._serials[at] or -1 - at for at in range(start, stop)]
        if all(map(_is_plain, messages)):
            found = list(map(_plain_turn, serials, messages))
            self._sources.update(zip(serials, zip(found, messages, strict=True), strict=True))
            return found
        if later := [at for at in range(start + 1, stop) if self._messages[at].type == "human"]:
            return [
                turn for one in pairwise([start, *later, stop]) for turn in self._exchanges(*one)
            ]
        found = turns(list(zip(serials, (one.model_dump() for one in messages), strict=True)))
        for turn in found:
            self._sources.setdefault(turn.serial, (turn, messages[serials.index(turn.serial)]))
        return found

    def messages_of(self, turn: Turn) -> list[BaseMessage]:
        read, message = self._sources.get(turn.serial, (None, None))
        if message is not None and turn is read and _is_all_there(turn, message):
            return [message]
        return list(formats.render([turn], "langchain"))


def _is_all_there(turn: Turn, message: BaseMessage) -> bool:
    """Whether a turn is this one message, with nothing left out in reading it."""
    if turn.calls or turn.is_waiting:
        return False
    return isinstance(message.content, str) or len(message.content) == len(turn.blocks)


def _plain_turn(serial: int, message: BaseMessage) -> Turn:
    block = text_block(str(message.content))
    return Turn(_ROLES[message.type], (block,), serial, message.name or None)


def _is_plain(message: BaseMessage) -> bool:
    field = message.__dict__.get
    has_more = field("tool_calls") or field("invalid_tool_calls") or field("additional_kwargs")
    has_text = isinstance(content := field("content"), str) and bool(content.strip())
    return has_text and message.type in _ROLES and not has_more


def build(
    scope: ScopeHandle,
    thread: str,
    messages: Sequence[BaseMessage],
    serials: Sequence[int],
    system: SystemMessage | None,
    options: Options,
) -> list[BaseMessage]:
    """Return the messages to send. The system message comes first, if there is one."""
    opening = next((at for at, one in enumerate(messages) if one.type != "system"), len(messages))
    held = [
        (serials[at], messages[at])
        for at in range(opening, len(messages))
        if serials[at] != LEFT_OUT
    ]
    reader = _StateReader(held, partial(rendered, scope, thread))
    prompts = [*([system] if system else []), *messages[:opening]]
    built = assemble(scope, thread, [one.text for one in prompts], reader.read, options)
    head = [_system_message(prompts, built.added_system)] if built.system else []
    shown = [message for turn in built.conversation for message in reader.messages_of(turn)]
    # An empty or forgotten message from the user must still end the context.
    if messages and messages[-1].type == "human":
        if serials[-1] == LEFT_OUT:
            shown.append(messages[-1].model_copy(update={"content": FORGOTTEN}))
        elif not messages[-1].content:
            shown.append(messages[-1].model_copy(update={"content": ""}))
    return head + shown


def _system_message(given: Sequence[BaseMessage], added: str) -> BaseMessage:
    """Join system messages and what is added to them. Blocks stay, for their cache marks' sake."""
    first = given[0] if given else SystemMessage("")
    if all(isinstance(one.content, str) for one in given):
        texts = (*(one.text for one in given), added)
        return first.model_copy(update={"content": "\n\n".join(filter(str.strip, texts))})
    blocks: list[Any] = []
    for one in given:
        blocks += _as_blocks(one.text) if isinstance(one.content, str) else one.content
    return first.model_copy(update={"content": [*blocks, *_as_blocks(added)]})


def _as_blocks(text: str) -> list[dict[str, str]]:
    return [{"type": "text", "text": text}] if text.strip() else []
