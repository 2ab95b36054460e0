"""Splits a state's values into parts, so that each message is stored once, and joins them again."""

import json
import marshal
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.types import Overwrite, Send

from afterword.api.persistence import (
    Graph,
    PartRow,
    blanking,
    layouts,
    open_scope,
    quoting,
    serialised,
)
from afterword.base.covering import Words
from afterword.base.serialization import fingerprint
from afterword.langchain import stubs
from afterword.langchain.beta_types import DeltaSnapshot, TranscriptRef

_DEEPEST = 8
_REMEMBERED_DIGESTS = 100_000
_USUAL_MESSAGES = frozenset({AIMessage, HumanMessage, SystemMessage, ToolMessage})


@dataclass(slots=True)
class Piece:
    """A part that has no number yet."""

    # Both are empty for a message whose digest was remembered, until it has to be stored.
    type: str
    data: bytes
    digest: int
    message: Any = None
    message_id: str | None = None


# A layout with pieces in place of numbers.
Draft = Any


class Splitter:
    """Serialises a state's values into pieces. That is slow, so it precedes the thread's lock."""

    def __init__(self, serde: SerializerProtocol) -> None:
        self.serde = serde
        self._digests: dict[int, int] = {}

    def _message(self, message: BaseMessage) -> Piece:
        """Turn a message into a piece, without serialising it if its digest is cached.

        Every step brings all earlier messages again, so most of them are in the cache.
        """
        try:
            # marshal is far faster than the serialiser, and refuses most non-plain values.
            fields = marshal.dumps((message.__dict__, message.__pydantic_extra__), 2)
        except ValueError:
            return self.piece(message, is_message=True)
        if digest := self._digests.get(key := hash((type(message), fields))):
            return Piece("", b"", digest, message, message.id or None)
        if len(self._digests) >= _REMEMBERED_DIGESTS:
            self._digests.clear()
        piece = self.piece(message, is_message=True)
        # An array was written as bare bytes, which would not tell its shape or type.
        with suppress(TypeError):
            json.dumps(marshal.loads(fields))
            self._digests[key] = piece.digest
        return piece

    def whole(self, piece: Piece) -> Piece:
        if not piece.type:
            piece.message = stubs.with_results(piece.message, quoting.referenced)
            piece.type, piece.data = self.serde.dumps_typed(piece.message)
        return piece

    def piece(self, value: Any, *, id: str | None = None, is_message: bool = False) -> Piece:
        value = stubs.with_results(value, quoting.referenced)
        kind, data = self.serde.dumps_typed(value)
        plain = data
        if isinstance(self.serde, EncryptedSerializer):
            plain = self.serde.serde.dumps_typed(value)[1]  # ciphertext differs every time
        is_message = is_message or stubs.is_message(value)
        id = id or (stubs.id_of(value) if is_message else None)
        digest = fingerprint(f"{kind} {is_message} {id!a} ".encode() + plain)
        return Piece(kind, data, digest, value if is_message else None, id)

    def split(self, value: Any, name: object = None, depth: int = 0) -> Draft:
        return None if value is None else self._opened(value, name, depth) or self.piece(value)

    def _opened(self, value: Any, name: object, depth: int) -> Draft:
        """Split a value around its messages. Return None if it has none, and is stored whole."""
        if type(value) in _USUAL_MESSAGES:
            return self._message(value)
        if stubs.is_message(value) or (name == "messages" and isinstance(value, str)):
            return self.piece(value, is_message=True)
        if depth > _DEEPEST:
            return None
        if type(value) is dict and all(isinstance(key, str) for key in value):
            inner = self._all(value.items(), depth)
            return inner and {"dict": dict(zip(value, inner, strict=True))}
        if type(value) is list and value and _USUAL_MESSAGES.issuperset(map(type, value)):
            return {"list": list(map(self._message, value))}
        if type(value) in (list, tuple):
            inner = self._all([(name, one) for one in value], depth)
            is_flat = inner and all(isinstance(one, Piece) for one in inner)
            return inner and {"list" if is_flat else "each": inner}
        for kind, wrapper in (("snapshot", DeltaSnapshot), ("overwrite", Overwrite)):
            if type(value) is wrapper and (one := self._opened(value.value, name, depth + 1)):
                return {kind: one}
        if type(value) is Send and (arg := self._opened(value.arg, None, depth + 1)):
            bare = self.piece(Send(value.node, None, timeout=value.timeout))
            return {"send": {"each": [bare, arg]}}
        return None

    def _all(self, named: Iterable[tuple[object, Any]], depth: int) -> list[Draft] | None:
        found = [(value, self._opened(value, name, depth + 1)) for name, value in named]
        if not any(draft for _, draft in found):
            return None
        return [draft or (None if value is None else self.piece(value)) for value, draft in found]


def _pieces(draft: Draft) -> list[Piece]:
    if not isinstance(draft, dict):
        return [] if draft is None else [draft]
    ((kind, inner),) = draft.items()
    if kind == "list":
        return list(inner)
    drafts = inner.values() if kind == "dict" else inner if kind == "each" else [inner]
    return [piece for one in drafts for piece in _pieces(one)]


class Writer:
    """Stores the pieces that a thread does not have yet."""

    def __init__(self, graph: Graph, splitter: Splitter) -> None:
        self._graph, self._splitter = graph, splitter

    def layouts(self, drafts: Sequence[Draft]) -> list[Any]:
        numbers = iter(self.numbers(_pieces({"each": drafts})))
        return [self._layout(draft, numbers) for draft in drafts]

    def _layout(self, draft: Draft, numbers: Iterator[int]) -> Any:
        if not isinstance(draft, dict):
            return None if draft is None else next(numbers)
        ((kind, inner),) = draft.items()
        if kind == "list":
            return self.listed(list(islice(numbers, len(inner))))
        if kind == "dict":
            return {kind: {key: self._layout(one, numbers) for key, one in inner.items()}}
        if kind == "each":
            return {kind: [self._layout(one, numbers) for one in inner]}
        return {kind: self._layout(inner, numbers)}

    def listed(self, numbers: Sequence[int]) -> Any:
        def store(runs: list[bytes]) -> list[int]:
            return self.numbers([Piece(layouts.RUNS, one, fingerprint(one)) for one in runs])

        return {"list": layouts.folded(numbers, store)}

    def numbers(self, pieces: list[Piece]) -> list[int]:
        if not pieces:
            return []
        known = self._graph.numbers_of({one.digest for one in pieces})
        fence = self._graph.fence
        if fence and fence.has_lost_anything(self._graph.owner):
            words = Words(fence.forgotten_words)
            pieces = [one if one.digest in known else self._without(one, words) for one in pieces]
            known = self._graph.numbers_of({one.digest for one in pieces})
        ids = {one.message_id for one in pieces if one.message_id and one.digest not in known}
        # A run that was under way, or a client, may still hold a message that is forgotten.
        if gone := blanking.forgotten(self._graph, ids):
            pieces = [self._blanked(one) if one.message_id in gone else one for one in pieces]
            known = self._graph.numbers_of({one.digest for one in pieces})
        if new := {one.digest: one for one in pieces if one.digest not in known}:
            lowest, highest = self._graph.part_range()
            for digest, piece in new.items():
                # Messages have a counter of their own, so a list of them is one run of numbers.
                if piece.message_id:
                    known[digest] = highest = highest + 1
                else:
                    known[digest] = lowest = lowest - 1
            rows = [_row(self._splitter.whole(one), known[one.digest]) for one in new.values()]
            self._graph.add(PartRow, rows)
        return [known[one.digest] for one in pieces]

    def _without(self, piece: Piece, words: Words) -> Piece:
        """Treat a piece as the removals since the run began would have, had it been stored."""
        if piece.message is not None or piece.type == layouts.RUNS or not words:
            return piece
        data = serialised.covered(piece.type, piece.data, words)
        return piece if data == piece.data else Piece(piece.type, data, fingerprint(data))

    def _blanked(self, piece: Piece) -> Piece:
        stub = None if piece.message is None else stubs.stub(piece.message)
        return self._splitter.piece(stubs.stand_in(stub, None), id=piece.message_id)


def _row(piece: Piece, number: int) -> dict[str, Any]:
    message, is_message = piece.message, piece.message is not None
    return {
        "number": number,
        "digest": piece.digest,
        "message_id": piece.message_id,
        "said": fingerprint(stubs.text_of(message)) if is_message else None,
        "stub": stubs.stub(message) if is_message else None,
        "repeats": "summary" if stubs.is_summary(message) else None,
        "type": piece.type,
        "data": piece.data,
    }


class Joiner:
    """Loads the parts that some layouts name, and makes values of them again."""

    def __init__(self, serde: SerializerProtocol, graph: Graph, wanted: list[Any]) -> None:
        self.serde, self._graph, self.parts = serde, graph, layouts.Parts(graph, wanted)

    @cached_property
    def _sources(self) -> quoting.Sources:
        # A thread is opened without its scope, which few states need.
        scope = open_scope(self._graph.transaction.connection, self._graph.owner)
        return quoting.Sources(scope, self._graph.name)

    def part(self, row: PartRow) -> Any:
        if row.data is None:
            return stubs.stand_in(row.stub, row.repeats)
        value = self.serde.loads_typed((row.type, row.data))
        return stubs.with_results(value, lambda content: self._sources.rendered(content))

    def value(self, layout: Any) -> Any:
        if not isinstance(layout, dict):
            return None if layout is None else self.part(self.parts[layout])
        ((kind, inner),) = layout.items()
        if kind == "list":
            return [self.part(row) for row in self.parts.unfolded(inner)]
        if kind == "dict":
            return {key: self.value(one) for key, one in inner.items()}
        if kind == "each":
            return [self.value(one) for one in inner]
        if kind == "transcript":
            return TranscriptRef(*inner)
        if kind == "send":
            send, arg = self.value(inner)
            return Send(send.node, arg, timeout=send.timeout)
        return (DeltaSnapshot if kind == "snapshot" else Overwrite)(self.value(inner))
