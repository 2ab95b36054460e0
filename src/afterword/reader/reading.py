"""Reads a message, and gives calibrated chances for it and for each of its sentences."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib import resources
from typing import Any

import numpy as np

from afterword.base.language.sentences import Span
from afterword.errors import EncoderError
from afterword.models.encoder import Floats
from afterword.models.model_files import DEFAULT_MODEL
from afterword.reader import windows
from afterword.reader.backbones import Network, WordModel
from afterword.reader.labels import (
    FLAGS,
    KINDS,
    SIDES,
    STANCES,
    TRAITS,
    Flag,
    MessageKind,
    Side,
    Stance,
    Trait,
)
from afterword.reader.windows import Window

# Of the user's earlier messages it is shown two: the last, and the one this many back at most.
LOOKS_BACK = 8
_REMEMBERED = 1_024
# Below this chance of any side, the likeliest is only noise.
_SOME_SIDE = 0.1
_MAY_NAME = 0.05
_MAY_BE_PLAYED, _NO_GAME = 0.4, 0.08


@dataclass(frozen=True, slots=True)
class Sentence:
    span: Span
    # The words that make it what it is: "I'm vegan" in "Book it for Friday, I'm vegan".
    part: Span
    stances: Mapping[Stance, float]
    sides: Mapping[Side, float]
    flags: Mapping[Flag, float]


@dataclass(frozen=True, slots=True)
class Reading:
    kinds: Mapping[MessageKind, float]
    traits: Mapping[Trait, float]
    # The sides of a life that bear on it.
    sides: Mapping[Side, float]
    # Each word's chance of naming what a broad question, or an order to forget, is about.
    naming: Mapping[Span, float]
    sentences: Sequence[Sentence]

    @property
    def kind(self) -> MessageKind:
        return max(self.kinds, key=self.kinds.__getitem__)

    def subject(self, least: float = 0.5) -> list[Span]:
        return [span for span, chance in self.naming.items() if chance > least]

    @property
    def is_played(self) -> bool:
        return any(one.stances["played"] >= _MAY_BE_PLAYED for one in self.sentences)


def taken_as(kind: MessageKind) -> Reading:
    """Make the reading of a text that need not be read."""
    kinds = {one: float(one == kind) for one in KINDS}
    return Reading(kinds, dict.fromkeys(TRAITS, 0), dict.fromkeys(SIDES, 0), {}, ())


class Reader:
    def __init__(self, backbone: type[Network | WordModel], weights: Mapping[str, Any]) -> None:
        self._backbone = backbone(weights)
        self._heads = {
            name: (weights[f"{name}_head"].astype(np.float32), weights[f"{name}_bias"])
            for name in ("message", "sentence", "token")
        }
        self.is_network = backbone is Network
        # A message is read when it is stored and again for its prompt. No word of it is kept here.
        self._known: dict[bytes, Reading] = {}

    def read(self, text: str, earlier: Sequence[str] = ()) -> Reading:
        """Read a message, after the user's `earlier` ones in its conversation, oldest first."""
        found = self._framed(text, earlier := earlier[-LOOKS_BACK:])
        if not (earlier and found.is_played):
            return found
        alone = self._framed(text, ()).sentences
        if self.read(earlier[-1], earlier[:-1]).is_played:
            # That there is a game is a guess too, so an allergy that is told in it keeps a chance.
            alone = [
                replace(one, stances=_mixed(one.stances, other.stances), flags=other.flags)
                for one, other in zip(found.sentences, alone, strict=True)
            ]
        return replace(found, sentences=alone)

    def _framed(self, text: str, earlier: Sequence[str]) -> Reading:
        earlier = [one[:400] for one in (*earlier[:1], *earlier[1:][-1:])]
        key = hashlib.sha256(ascii([text, earlier]).encode()).digest()
        if (found := self._known.get(key)) is None:
            if len(self._known) >= _REMEMBERED:
                self._known.clear()
            cut = windows.cut(text, earlier, self._backbone.tokenize)
            found = self._known[key] = self._read(cut) if cut else taken_as("chat")
        return found

    def _read(self, cut: Sequence[Window]) -> Reading:
        wholes, naming, sentences = [], dict[Span, float](), []
        for window in cut:
            vectors = self._backbone.vectors(window)
            wholes.append(np.concatenate([vectors[0], _pooled(vectors[window.framing :])]))
            tokens = self._scores("token", vectors)
            words = {span: _sigmoid(tokens[at].mean(axis=0)) for span, at in window.words}
            naming |= {span: names for span, (_, names) in words.items() if names > _MAY_NAME}
            telling = [span for span, (tells, _) in words.items() if tells > 0.5]
            for span, at in window.sentences:
                sentences.append(self._sentence(span, vectors[at], telling))
        scores = self._scores("message", np.mean([wholes[0], wholes[-1]], axis=0))
        kind, traits, sides = np.split(scores, [len(KINDS), -len(SIDES)])
        kinds = dict(zip(KINDS, _softmax(kind), strict=True))
        return Reading(
            kinds,
            dict(zip(TRAITS, _sigmoid(traits), strict=True)),
            _sides(_sigmoid(sides), kinds["task"] + kinds["past"]),
            naming,
            sentences,
        )

    def _sentence(self, span: Span, vectors: Floats, telling: Sequence[Span]) -> Sentence:
        scores = self._scores("sentence", _pooled(vectors))
        stances, sides, flags = np.split(scores, [len(STANCES), -len(FLAGS)])
        stance = dict(zip(STANCES, _softmax(stances), strict=True))
        # A standing order may be on no side at all.
        has_side = 1 - stance["order"] / (stance["order"] + stance["own"] + 1e-6)
        words = [one for one in telling if span[0] <= one[0] < span[1]] or [span]
        part, flagged = (words[0][0], words[-1][1]), dict(zip(FLAGS, _sigmoid(flags), strict=True))
        return Sentence(span, part, stance, _sides(_sigmoid(sides), has_side), flagged)

    def _scores(self, head: str, vectors: Floats) -> Floats:
        matrix, bias = self._heads[head]
        scores: Floats = vectors @ matrix + bias
        return scores


def _mixed(played: Mapping[Stance, float], alone: Mapping[Stance, float]) -> dict[Stance, float]:
    return {name: (1 - _NO_GAME) * played[name] + _NO_GAME * alone[name] for name in STANCES}


def _pooled(vectors: Floats) -> Floats:
    return np.concatenate([vectors.mean(axis=0), vectors.max(axis=0)])


def _softmax(scores: Floats) -> list[float]:
    powers = np.exp(scores - scores.max())
    return list((powers / powers.sum()).tolist())


def _sigmoid(scores: Floats) -> list[float]:
    return list(((1 + np.tanh(scores / 2)) / 2).tolist())


def _sides(chances: Sequence[float], has_side: float) -> dict[Side, float]:
    """Raise the chances of the sides, as far as it is known that there is at least one."""
    any_side = max(1 - math.prod(1 - one for one in chances), _SOME_SIDE)
    factor = has_side / any_side + 1 - has_side
    return {side: one * factor for side, one in zip(SIDES, chances, strict=True)}


def _shipped(name: str) -> dict[str, Any]:
    with (resources.files(__package__) / name).open("rb") as file, np.load(file) as stored:
        return dict(stored)


@cache
def by_network() -> Reader:
    """Load the full reader, which may download the default encoder's files."""
    try:
        return Reader(Network, _shipped("network.npz"))
    except Exception as error:
        raise EncoderError(
            f"The reader's base, {DEFAULT_MODEL}, cannot be loaded: {error}"
        ) from error


@cache
def by_words() -> Reader:
    return Reader(WordModel, _shipped("words.npz"))
