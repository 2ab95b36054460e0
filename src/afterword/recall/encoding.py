"""Encodes passages outside of transactions, and guards against mixing encoders."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any, TypeVar

from afterword.base import observing, paths
from afterword.base.language.passages import split
from afterword.base.paths import Labels
from afterword.base.threads import Afterwards
from afterword.errors import (
    EncoderError,
    EncoderMismatchError,
    StorageError,
    UnavailableError,
    warn,
)
from afterword.models import calibration
from afterword.models.embeddings import choose_encoder
from afterword.models.encoder import (
    TRIAL,
    Encoded,
    EncodedQuestion,
    Encoder,
    Scale,
    encode_each,
    encode_whole,
    quantised,
    sign_bits,
)
from afterword.models.model_files import DEFAULT_MODEL
from afterword.models.onnx import OnnxEncoder
from afterword.reader import reading
from afterword.reader.reading import Reader
from afterword.storage.database import Database, waiting_at_most
from afterword.storage.rows import UnencodedRow
from afterword.storage.tables import passages, settings
from afterword.storage.transaction import Transaction

Result = TypeVar("Result")

_BATCH, _MOST_AHEAD = 256, 4
# A model that failed to load is left alone for this long, since each try may wait on a network.
_RELOAD_SECONDS = 60
_READERS_PATIENCE, _LEFT_ALONE_SECONDS = 0.2, 2
# What an upgrade puts in place of the fingerprint of vectors that must be made again.
OUTDATED = "outdated"


class Encoding:
    """A Memory's encoder. With none, passages stay queued and recall works by words."""

    def __init__(self, database: Database, choice: object) -> None:
        self._database = database
        # Encodes an agent's answers once its run has ended.
        self.afterwards = Afterwards()
        self._busy_until: dict[Labels, float] = {}
        self._load_failure: tuple[float, EncoderError] | None = None
        self._scales: dict[Encoder, Scale] = {}
        # Until then the word model stands in for a reader that failed to load.
        self._words_until = 0.0
        with database.transaction(write=False) as connection:
            recorded = settings.read(connection, "encoder")
        self.encoder: Encoder | None = None
        if choice is None:
            reopens = recorded and recorded["reopens"]
            self.encoder = OnnxEncoder(recorded["name"] if reopens else DEFAULT_MODEL)
        elif choice is not False:
            self.encoder = choose_encoder(choice)
        # Until the first vector is made again, the record has no fingerprint.
        self.may_be_outdated = bool(recorded) and recorded["fingerprint"] is None
        if self.encoder and recorded and recorded["name"] == self.encoder.name:
            self.encoder.keep_to(recorded["fingerprint"], recorded["kept"] or {})
        elif self.encoder and recorded:
            self._refuse_unless_same_model(self.encoder, recorded)

    def _refuse_unless_same_model(self, encoder: Encoder, recorded: dict[str, Any]) -> None:
        # The same files may be named twice, as a model on the hub and as a folder.
        if recorded["reopens"] and encoder.reopens:
            try:
                if recorded["fingerprint"] in (None, encoder.fingerprint()):
                    return
            except EncoderError as error:
                raise self._mismatch(recorded["name"], encoder) from error
        raise self._mismatch(recorded["name"], encoder)

    def _mismatch(self, recorded: str, encoder: Encoder) -> EncoderMismatchError:
        other = f"{recorded}, not {encoder.name}"
        if recorded == encoder.name:
            other = f"another model, or other settings, than {recorded} has now"
        return EncoderMismatchError(
            f"{self._database.name} was encoded with {other}. Open it with its own encoder, or "
            "change that with `afterword reindex --encoder NAME` or "
            "`Memory(path, encoder=False).reindex(encoder)`."
        )

    def require(self) -> Encoder:
        """The encoder, which is the database's own if this Memory was opened with none."""
        self.encoder = self.encoder or Encoding(self._database, None).encoder
        assert self.encoder is not None
        self._load_failure = None
        return self.encoder

    def adopt(self, choice: object) -> None:
        """Make an encoder the database's. The caller then rebuilds every scope."""
        encoder = self.require() if choice is None else choose_encoder(choice)
        with self._database.transaction(write=False) as connection:
            recorded = settings.read(connection, "encoder")
        if recorded and recorded["name"] == encoder.name and not encoder.reopens:
            # Another model under the same name needs a fingerprint that other processes notice.
            encoder.keep_to(recorded["fingerprint"], recorded["kept"] or {})
        encoder.encode([TRIAL])  # so that a broken encoder replaces nothing
        description = _description(encoder)
        with self._database.transaction(write=True) as connection:
            settings.write(connection, "encoder", description)
        self.encoder, self._load_failure = encoder, None

    def _fingerprint(self, encoder: Encoder) -> str:
        if (failure := self._load_failure) and time.monotonic() < failure[0]:
            raise EncoderError(str(failure[1]))
        try:
            fingerprint = encoder.fingerprint()
        except EncoderError as error:
            self._load_failure = (time.monotonic() + _RELOAD_SECONDS * encoder.reopens, error)
            raise
        self._load_failure = None
        return fingerprint

    @property
    def has_failed_to_load(self) -> bool:
        """Whether the last try at loading the encoder failed."""
        return self._load_failure is not None

    def check(self, transaction: Transaction) -> None:
        """Raise if a scope has another encoder's vectors, as when another process changed it."""
        encoder, used = self.encoder, transaction.state.encoder
        if encoder is None or used in (None, self._fingerprint(encoder)):
            return
        recorded = settings.read(transaction.connection, "encoder")
        if recorded["fingerprint"] != encoder.fingerprint():
            raise self._mismatch(recorded["name"], encoder)
        raise EncoderMismatchError(
            f"A change of encoder has not reached {paths.describe(transaction.key.labels)} yet. "
            "If it was interrupted, run `afterword reindex` again."
        )

    def is_current(self, fingerprint: str | None) -> bool:
        """Whether this Memory has a working encoder that makes vectors of this fingerprint."""
        return self._or_warn(lambda encoder: encoder.fingerprint() == fingerprint) is True

    def _or_warn(self, use: Callable[[Encoder], Result]) -> Result | None:
        if self.encoder is None:
            return None
        try:
            self._fingerprint(self.encoder)
            return use(self.encoder)
        except EncoderError as error:
            warn(f"Recall is working by words alone. {error}")
            return None

    @property
    def quick(self) -> OnnxEncoder | None:
        """The encoder, if it is loaded in this process, so that it keeps nobody waiting."""
        encoder = self.encoder
        return encoder if isinstance(encoder, OnnxEncoder) and encoder.is_loaded() else None

    def question(self, pieces: Sequence[str]) -> EncodedQuestion | None:
        def encode(encoder: Encoder) -> EncodedQuestion:
            return replace(encoder.encode_question(pieces), scale=self._measured(encoder))

        return self._or_warn(encode)

    def scale(self) -> Scale:
        """The scale that came with the questions encoded so far."""
        return self._scales.get(self.encoder, Scale()) if self.encoder else Scale()

    def _measured(self, encoder: Encoder) -> Scale:
        if encoder not in self._scales:
            try:
                self._scales[encoder] = calibration.measure(encoder)
            except EncoderError as error:
                warn(f"The relevance floor could not be set for this encoder. {error}")
                return Scale()
        return self._scales[encoder]

    def reader(self) -> Reader:
        """Return the full reader, or the word model if there is no model or it cannot be loaded."""
        if self.encoder and not self.encoder.is_fake and time.monotonic() >= self._words_until:
            try:
                return reading.by_network()
            except EncoderError as error:
                self._words_until = time.monotonic() + _RELOAD_SECONDS
                # The default encoder needs the same files, and reports that itself.
                if self.encoder.name != DEFAULT_MODEL:
                    warn(f"Messages are being read by their words alone. {error}")
        return reading.by_words()

    def texts(self, texts: Sequence[str]) -> list[Encoded]:
        """Encode texts to compare with what is stored. With no working encoder there are none."""
        return self._or_warn(lambda encoder: encode_whole(encoder, texts)) or []

    def after_write(self, labels: Labels, after: int) -> None:
        """Encode what a committed write queued. A failure only warns, since the write stands."""
        try:
            self.encode_waiting(labels, after=after)
        except (EncoderError, StorageError) as error:
            warn(
                f"The text is stored and can be found by its words, but is not encoded yet. {error}"
            )

    def unless_busy(self, labels: Labels, catch_up: Callable[[], Result]) -> Result | None:
        """Run a reader's catching up on a scope's encoding, unless it would wait behind writers.

        Then this returns None, and the scope is read as it is. It is left alone for a moment, so
        that each read does not encode the same texts in vain.
        """
        now = time.monotonic()
        if now < self._busy_until.get(labels, 0):
            return None
        self.afterwards.wait(_READERS_PATIENCE)
        try:
            with waiting_at_most(_READERS_PATIENCE):
                return catch_up()
        except UnavailableError:
            busy = {one: until for one, until in self._busy_until.items() if now < until}
            self._busy_until = busy | {labels: time.monotonic() + _LEFT_ALONE_SECONDS}
            return None

    def encode_waiting(
        self,
        labels: Labels,
        *,
        after: int = 0,
        most: int = 2**62,
        progress: Callable[[int], None] | None = None,
    ) -> bool:
        """Encode a scope's queue, newest first. Returns whether the end of it was reached."""
        encoder, before = self.encoder, 2**62
        failures: list[EncoderError] = []
        while encoder is not None and most > 0:
            with self._database.reading(labels) as transaction:
                epoch = transaction.state.epoch
                batch = passages.waiting(transaction, after, before, min(most, _BATCH))
            if batch:
                self._fingerprint(encoder)
                with observing.operation("encode", labels, level=logging.DEBUG) as work:
                    outcomes = list(encode_each(encoder, [row.text for row in batch]))
                    failures += [one for one in outcomes if isinstance(one, EncoderError)]
                    each = zip(batch, outcomes, strict=True)
                    done = [(row, one) for row, one in each if isinstance(one, Encoded)]
                    work.returned(done)
                    self._store(labels, epoch, encoder, done)
                if progress:
                    progress(len(batch))
                before = batch[-1].version
            if len(batch) < min(most, _BATCH):
                break
            most -= len(batch)
        if failures:
            raise failures[0]
        return most > 0

    def _store(
        self, labels: Labels, epoch: int, encoder: Encoder, done: list[tuple[UnencodedRow, Encoded]]
    ) -> None:
        if not done:
            return
        rows = [
            {"address": passage.address, "version": passage.version, **_columns(encoded)}
            for passage, encoded in done
        ]
        with suppress(_ScopeReplacedError), self._database.writing(labels) as transaction:
            if transaction.state.epoch != epoch:
                raise _ScopeReplacedError
            self._claim(transaction, encoder)
            passages.store_vectors(transaction, rows)

    def _claim(self, transaction: Transaction, encoder: Encoder) -> None:
        """Note that a scope has this encoder's vectors, or raise if it must have another's."""
        connection, own = transaction.connection, _description(encoder)
        recorded = settings.read_or_set(connection, self._database.insert_if_absent, "encoder", own)
        if recorded["kept"] is None and recorded["fingerprint"] in (None, own["fingerprint"]):
            # An upgraded database's record is completed by the first encoder that fits it.
            recorded = settings.replace(connection, "encoder", recorded, own)
        if recorded["fingerprint"] != encoder.fingerprint():
            raise self._mismatch(recorded["name"], encoder)
        self.check(transaction)
        transaction.state.encoder = encoder.fingerprint()

    def ahead(self, texts: Iterable[str]) -> Callable[[Transaction], None]:
        """Encode a small write's texts before it, so that one transaction stores all of it.

        Returns what hands the vectors to that transaction. An encoder that may keep the text
        waiting, as a remote one can, runs after the commit. So does one that fails here, and the
        failure is reported then.
        """
        encoder, encoded = self.quick, {}
        if encoder:
            every = (text[slice(*span)] for text in texts for span in split(text))
            if len(few := list(islice(every, _MOST_AHEAD + 1))) <= _MOST_AHEAD:
                with suppress(EncoderError):
                    encoded = dict(zip(few, map(_columns, encoder.encode(few)), strict=True))

        def hand_over(transaction: Transaction) -> None:
            if encoder and encoded:
                with suppress(EncoderMismatchError):
                    self._claim(transaction, encoder)
                    transaction.encoded = encoded

        return hand_over


def _columns(encoded: Encoded) -> dict[str, bytes | None]:
    return {
        "signs": sign_bits(encoded.vector).tobytes(),
        "vector": quantised(encoded.vector),
        "tokens": None if encoded.tokens is None else encoded.tokens.tobytes(),
    }


class _ScopeReplacedError(Exception):
    """Rolls back a write whose scope was erased or rebuilt while its passages were encoded."""


def _description(encoder: Encoder) -> dict[str, Any]:
    return {
        "name": encoder.name,
        "fingerprint": encoder.fingerprint(),
        "reopens": encoder.reopens,
        "kept": encoder.kept(),
    }
