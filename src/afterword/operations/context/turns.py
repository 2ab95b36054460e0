"""A message of any shape in one neutral form, together with its tool calls and their results.

Each piece also keeps the JSON that it came as, which is what its own provider is sent.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from afterword.base.message_formats import type_of
from afterword.operations.context.blocks import Block, blocks_cost, text_block, text_of
from afterword.operations.context.dialects import Format
from afterword.recall.packing import TokenCounter
from afterword.records import Role

Fields = Mapping[str, Any]

# What providers add around a message or a call.
FRAMING_TOKENS = 5


@dataclass(frozen=True, slots=True)
class Call:
    id: str
    name: str
    arguments: str
    # None until its result is found.
    result: tuple[Block, ...] | None = None
    failed: bool = False
    # The call as it came: in `tool_calls`, among the content, or in LangChain's case in both.
    listed: Fields | None = None
    inline: Fields | None = None
    # The message, block or item that the result came in, and whose that is.
    reply: Fields | None = None
    reply_dialect: Format | None = None
    reply_serial: int = 0
    # Whether `result` differs from the content of `reply`.
    is_cut: bool = False


@dataclass(frozen=True, slots=True)
class Turn:
    """One message; for an assistant's, with its tool calls and their results."""

    role: Role
    blocks: tuple[Block, ...]
    serial: int = 0
    name: str | None = None
    calls: tuple[Call, ...] = ()
    # Whose message it is, and the further fields that go back to that provider.
    dialect: Format | None = None
    fields: Fields = field(default_factory=dict)
    # Whether a call was left out because it has no result yet.
    is_waiting: bool = False
    # Whether the next prompt is likely to begin with all up to its end.
    is_worth_caching: bool = False

    @property
    def text(self) -> str:
        return text_of(self.blocks)

    @property
    def is_empty(self) -> bool:
        return not self.calls and not any(block.text for block in self.blocks)

    def in_order(self) -> Iterator[Block | Call]:
        """Its blocks with each call in its place. A call that has no place comes last."""
        inline = (call for call in self.calls if call.inline is not None)
        for block in self.blocks:
            yield next(inline) if block.kind == "call" else block
        yield from (call for call in self.calls if call.inline is None)

    def cost(self, count: TokenCounter) -> int:
        total = FRAMING_TOKENS + blocks_cost(self.blocks, count)
        if self.name:
            total += count(self.name) + 2
        for call in self.calls:
            total += 2 * (FRAMING_TOKENS + count(call.id))
            total += count(call.name) + count(call.arguments)
            total += blocks_cost(call.result or (), count)
        return total


def total_cost(turns: Sequence[Turn], count: TokenCounter) -> int:
    return sum(turn.cost(count) for turn in turns)


def said(role: Role, text: str) -> Turn:
    return Turn(role, (text_block(text),))


def is_reasoning_item(block: Block) -> bool:
    """Whether it is OpenAI's reasoning, which is tied to the ids of the items that follow it."""
    return block.kind == "thinking" and type_of(block.raw) == "reasoning" and "id" in block.raw


def without_thinking(turn: Turn) -> Turn:
    """The turn less its model's thinking, as far as its provider takes it without."""
    if all(block.kind != "thinking" for block in turn.blocks):
        return turn
    kept = tuple(block for block in turn.blocks if block.kind != "thinking")
    if not any(map(is_reasoning_item, turn.blocks)):
        return replace(turn, blocks=kept)
    # OpenAI refuses an item's id without its reasoning, and a built-in tool's item without an id.
    has_hosted = any(block.kind == "other" and block.text for block in kept)
    if has_hosted or not all(map(is_function, turn.calls)):
        return turn
    return replace(
        turn,
        blocks=tuple(replace(one, raw=_without_item_id(one.raw)) for one in kept),
        calls=tuple(replace(one, inline=_without_item_id(one.inline)) for one in turn.calls),
    )


def without_signed_thinking(turn: Turn) -> Turn:
    """The turn less any thinking that holds only as long as all that came before it is the same."""
    if turn.dialect in ("gemini", "ollama") or any(map(is_reasoning_item, turn.blocks)):
        return turn
    return without_thinking(turn)


def is_function(call: Call) -> bool:
    """Whether it calls one of the caller's own tools, whose arguments and results are free text."""
    is_item = call.inline and "call_id" in call.inline
    return not is_item or type_of(call.inline) in ("function_call", "custom_tool_call")


def _without_item_id(raw: Any) -> Any:
    if not isinstance(raw, dict):
        return raw
    if raw.get("type") == "tool_call":
        # In LangChain's own block, `id` is the call's, and the item's is among the extras.
        extras = {key: one for key, one in raw.get("extras", {}).items() if key != "item_id"}
        return {**raw, "extras": extras}
    return {key: value for key, value in raw.items() if key != "id"}
