"""How the reader's sides of a life map to a profile's topics, and how its chances are stored."""

import re
from collections.abc import Mapping

from afterword.reader.labels import FLAGS, SIDES, TRAITS, Flag, Side, Trait
from afterword.records import Topic

Chances = Mapping[Side | Flag | Trait, float]

CORE_TOPICS: tuple[Topic, ...] = ("health", "diet", "order", "name", "home", "work", "household")
# What keeps a person safe, and so is never left out of a request that it bears on.
LIMITS: tuple[Side, ...] = ("allergy", "diet", "medical", "body")
# A person has one of each, so any later word on it may outdate an earlier one.
ONE_VALUED: tuple[Side, ...] = ("name", "home", "work")
# Of these they have few, so news of a change is likely to be about the earlier word.
FEW_VALUED: tuple[Side, ...] = (
    *ONE_VALUED, "age", "dwelling", "study", "partner", "pets", "diet", "transport",
)  # fmt: skip

TASTES: tuple[Side, ...] = ("food", "media", "hobby", "travel", "style")

_SIDES_OF: dict[Topic, tuple[Side, ...]] = {
    "name": ("name", "age"),
    "home": ("home",),
    "work": ("work", "study"),
    "household": ("partner", "children", "pets"),
    "health": ("allergy", "medical", "body"),
    "diet": ("diet",),
    "taste": TASTES,
}
_TOPIC_OF = {side: topic for topic, sides in _SIDES_OF.items() for side in sides}
# The keys by which a caller says what a fact is about.
_KEYS: dict[Side, str] = {
    "name": "name nickname pronouns",
    "home": "home city location address timezone",
    "work": "work job employer occupation profession",
    "partner": "partner household",
    "children": "children family",
    "pets": "pets",
    "allergy": "allergy allergies allergens intolerances",
    "medical": "health medication medications",
    "diet": "diet dietary vegetarian vegan halal kosher",
}
_SIDE_OF_KEY = {key: side for side, keys in _KEYS.items() for key in keys.split()}
_STORED: tuple[Side | Flag | Trait, ...] = (*SIDES, *FLAGS, *TRAITS)
_NEGLIGIBLE = 5


def topic_of(chances: Chances) -> Topic:
    side = max(SIDES, key=lambda one: chances.get(one, 0))
    if chances.get("passing", 0) > 0.4:
        return "situation"
    return _TOPIC_OF.get(side, "background")


def side_of_key(key: str) -> Side | None:
    """Return the side that a key's last part names. A typed list's key ends in "#" and a hash."""
    name = re.split(r"[.:/]", key.partition("#")[0])[-1]
    if side := _SIDE_OF_KEY.get(name.lower()):
        return side
    # "food_allergies" is about health, but "project_name" is not about the user's name.
    parts = (one.lower() for one in re.findall(r"[A-Z]?[a-z]+", name))
    return next((one for one in map(_SIDE_OF_KEY.get, parts) if one in LIMITS), None)


def packed(chances: Chances) -> bytes:
    return bytes(round(100 * chances.get(one, 0)) for one in _STORED)


def unpacked(stored: bytes) -> Chances:
    return {
        name: one / 100 for name, one in zip(_STORED, stored, strict=False) if one > _NEGLIGIBLE
    }


def fit(wanted: Mapping[Side, float], chances: Chances) -> float:
    """Return the chance that something is about a side of life that a request bears on."""
    return max(chance * chances.get(side, 0) for side, chance in wanted.items())


def names() -> str:
    """Return the words by which this package calls the sides of a life."""
    return " ".join([*SIDES, *_SIDES_OF, *_KEYS.values()])
