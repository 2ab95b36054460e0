"""Runs one recall from the question to the packed result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from afterword.base import validation
from afterword.base.paths import Labels
from afterword.base.threads import meanwhile
from afterword.errors import EncoderError, EncoderMismatchError, StorageError, warn
from afterword.reader.reading import Reading
from afterword.recall import candidates
from afterword.recall.encoding import Encoding
from afterword.recall.indexing import salt
from afterword.recall.packing import TokenCounter, pack, reordered
from afterword.recall.parsing import (
    EncodedQuery,
    ParsedQuery,
    encode_query,
    parse_query,
    with_intent,
)
from afterword.recall.question import read_question, split_question
from afterword.recall.ranker import rank
from afterword.recall.request import Request
from afterword.recall.retrieval import Results, Retrieval, weighed
from afterword.records import Recalled
from afterword.storage.addresses import is_within, serial_of
from afterword.storage.database import Database
from afterword.storage.finder import Selection
from afterword.storage.tables import passages
from afterword.storage.transaction import Transaction, key_of, keys_read_by

# The most passages that a recall stops to encode. The rest are found by their words.
_CATCH_UP = 1024


@dataclass(frozen=True, slots=True)
class Searcher:
    database: Database
    encoding: Encoding
    count_tokens: TokenCounter

    def recall(self, labels: Labels, also: Sequence[Labels], request: Request) -> Recalled:
        found = self.search(labels, also, request)
        ranked = [(one.hit, one.best) for one in found.ranked]
        packed = pack(found.pinned, ranked, request.budget, self.count_tokens)
        if found.by_time:
            in_order = sorted(found.ranked, key=lambda one: (one.hit.at.timestamp(), one.serial))
            ordered = reordered(packed, [one.hit for one in in_order])
            packed = ordered if found.by_time == "hits" else replace(ordered, hits=packed.hits)
        return replace(packed, dropped=found.dropped)

    def catch_up(self, labels: Labels, also: Sequence[Labels]) -> None:
        """Encode what was stored without vectors, in every scope that this one reads."""
        with self.database.reading(labels, also) as transaction:
            behind = [one.key.labels for one in transaction.visible() if one.state.unencoded]
        for one in behind:
            self._catch_up(one)

    def search(self, labels: Labels, also: Sequence[Labels], request: Request) -> Results:
        """The hits with the most needed first, so that any start of the list is a good answer."""
        question, reading = request.question, self._start_reading(request)
        # An encoder that is remote, or has yet to load, must not keep a transaction open.
        is_slow = self.encoding.encoder is not None and not self.encoding.quick
        held = self.database.indexes.vocabularies(keys_read_by(labels, also)) if is_slow else {}
        prepared = None
        if key_of(labels) in held:
            parsed = with_intent(parse_query(held, labels, request), question, reading())
            prepared = encode_query(self.encoding, parsed)
        with self.database.reading(labels, also) as transaction:
            sources = [one for one in transaction.visible() if one.state.passages]
            current = {one.key: partial(self.database.finder, one) for one in sources}
            parsed = parse_query(current, labels, request)
            if self.encoding.quick and not request.reading:
                # The reader is still at work, and seldom changes what is to be encoded.
                prepared = encode_query(self.encoding, parsed)
            parsed = with_intent(parsed, question, reading())
            prepared = prepared and prepared.reused_for(parsed)
            is_behind = bool(self.encoding.encoder) and _is_behind(transaction, request)
            if not is_behind and (prepared or not is_slow):
                ready = prepared or encode_query(self.encoding, parsed)
                return self._answer(transaction, request, ready)
        ready = prepared or encode_query(self.encoding, parsed)
        if is_behind and ready.encoded is not None:
            self.catch_up(labels, also)
        with self.database.reading(labels, also) as transaction:
            return self._answer(transaction, request, ready)

    def _start_reading(self, request: Request) -> Callable[[], Reading]:
        if known := request.reading:
            return lambda: known
        reader = self.encoding.reader()
        read = partial(reader.read, request.question)
        return meanwhile(read) if reader.is_network else read

    def _answer(
        self, transaction: Transaction, request: Request, prepared: EncodedQuery
    ) -> Results:
        retrieval = Retrieval(self.database, transaction, request, prepared)
        for source, _ in retrieval.sources if prepared.encoded is not None else ():
            self.encoding.check(source)
        return retrieval.results()

    def prepare(self, labels: Labels, question: str) -> EncodedQuery:
        """The slow part of `rank_items`, to be done before its transaction."""
        pieces = split_question(question)
        if (encoded := self.encoding.question(pieces)) is not None:
            self.catch_up(labels, ())
        return EncodedQuery(ParsedQuery(pieces), encoded)

    def rank_items(
        self,
        source: Transaction,
        prepared: EncodedQuery,
        selection: Selection,
        limit: int,
        admitted: candidates.Admitted,
    ) -> list[tuple[int, float]]:
        """Every candidate among a store's items with its score, best first."""
        if not source.state.passages or selection.serials == ():
            return []
        if prepared.encoded is not None:
            self.encoding.check(source)
        now, own_salt = validation.moment_or_now(None, source.zone), salt(source.key)
        question = read_question(prepared.parsed.pieces, now)
        query = weighed(self.database, question, prepared, [(source, selection)])
        with self.database.finder(source) as finder:
            rows = candidates.find(finder, query, selection, own_salt, limit, admitted)
        if not rows:
            return []
        found = candidates.Candidates.from_rows(rows, own_salt)
        scores = rank(query, found, (), {}).scores
        best: dict[int, float] = {}
        for row in np.argsort(-scores, kind="stable").tolist():
            best.setdefault(int(found.serials[row]), float(scores[row]))
        return list(best.items())

    def _catch_up(self, labels: Labels) -> None:
        try:
            encode = partial(self.encoding.encode_waiting, labels, most=_CATCH_UP)
            if self.encoding.unless_busy(labels, encode) is False:
                warn(
                    "Some memories are not encoded yet, and were searched by their words alone. "
                    "`afterword reindex --pending` encodes them."
                )
        except EncoderMismatchError:
            raise
        except (EncoderError, StorageError) as error:
            warn(f"Some memories were searched by their words alone. {error}")


def _is_behind(transaction: Transaction, request: Request) -> bool:
    """Whether a passage that the request could find still waits for the encoder."""
    waiting = sum(one.state.unencoded for one in transaction.visible())
    if not waiting or not request.skip or waiting > min(transaction.state.unencoded, _CATCH_UP):
        return waiting > 0
    serials = [serial_of(row.address) for row in passages.waiting(transaction, 0, 2**62, waiting)]
    return not all(is_within(one, request.skip) for one in serials)
