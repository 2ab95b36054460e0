"""Tells what kind of thing the owner has said, by a linear model of English words.

`training/fit_remarks.py` fits it. Text that it does not know gets no kind with any confidence.
"""

import re
from functools import cache
from importlib import resources
from typing import Literal, get_args

import numpy as np

from afterword.base.language import sentences
from afterword.base.language.claims import is_negative
from afterword.base.language.dates.vocabulary import MONTH, WEEKDAY
from afterword.base.language.words import stem

# When they cannot meet, and when alone they can; a rule for all, and one for this correspondent;
# a fact that anyone may be told; and anything else, such as an answer for one reply.
Kind = Literal["away", "only", "rule", "person", "public", "note"]
KINDS: tuple[Kind, ...] = get_args(Kind)
_PUBLIC = 0.8
_NARROWED = re.compile(r"(?i)(?:one|body) (?:at|in|inside|on|from|with|of)\b|\bbut\b")
_TOKEN = re.compile(
    rf"(?i)(?P<day>{WEEKDAY})(?=s?\b)|(?P<month>{MONTH})\b|(?P<number>\d[\w:]*)|\w+|[.?!:]"
)


def features(text: str) -> set[str]:
    """Name a text's words, their pairs, and pairs with one word between."""
    found = _TOKEN.finditer(re.sub("['’]", "", text[:1_000]).rstrip(". "))
    words = ["^"]
    words += [f"<{one.lastgroup}>" if one.lastgroup else stem(one[0].lower()) for one in found]
    pairs = (zip(words, [*words, "$", "$"][gap:], strict=False) for gap in (1, 2))
    return {*words, *(f"{a}{' ' * gap}{b}" for gap, some in enumerate(pairs, 1) for a, b in some)}


@cache
def _weights() -> dict[str, np.ndarray]:
    with (resources.files("afterword.mail") / "remarks.npz").open("rb") as file:
        stored = np.load(file)
        names = bytes(stored["features"]).decode().split("\n")
        return dict(zip(names, stored["weights"].astype(np.float32), strict=True))


def chances(text: str) -> dict[Kind, float]:
    weights = _weights()
    scores = np.sum([weights[one] for one in features(text) if one in weights], axis=0)
    odds = np.exp(scores - scores.max())
    return dict(zip(KINDS, map(float, odds / odds.sum()), strict=True))


def is_public(text: str) -> bool:
    """Whether a remark lets anyone be told.

    A linear model cannot tell how far a "not" or an "anyone at" reaches, so either forbids.
    """
    if is_negative(text) or _NARROWED.search(text) or chances(text)["public"] < _PUBLIC:
        return False
    return any(chances(one)["public"] >= 0.5 for one in sentences.texts(text))
