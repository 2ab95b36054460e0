"""One scope's layer of rules, and how layers merge from the root down. Pure."""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace

from afterword.base.paths import Labels
from afterword.records import Rule

MAX_CHARACTERS = 20_000
# Beyond these, the oldest learned rule that is not locked makes way. History keeps it.
MAX_LEARNED_RULES, MAX_LEARNED_CHARACTERS = 30, 4_000


def same(text: str) -> str:
    """Return the form in which rules are compared, so that "- Be brief." equals "be brief"."""
    return " ".join(re.sub(r"^\s*(?:[-*•]|\d+[.)])\s+", "", text).casefold().split()).rstrip(".")


def split(text: str) -> list[str]:
    """Split a text into rules, one a line.

    A rule keeps the blank lines after it, so that joining the rules gives the text back.
    """
    return re.split(r"\n(?=[^\S\n]*\S)", text.strip("\n")) if text.strip() else []


@dataclass(frozen=True, slots=True)
class Layer:
    rules: tuple[str, ...] = ()
    # These three hold rules as `same` spells them. `hidden` are inherited or default ones.
    locked: tuple[str, ...] = ()
    learned: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    replaces_default: bool = False

    def dumps(self) -> str:
        return json.dumps(asdict(self), ensure_ascii=False)

    @classmethod
    def loads(cls, stored: str) -> "Layer":
        fields = json.loads(stored)
        lists = {name: tuple(fields[name]) for name in ("rules", "locked", "learned", "hidden")}
        return cls(**{**fields, **lists})

    def without(self, gone: Collection[str]) -> "Layer":
        def rest(texts: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(text for text in texts if same(text) not in gone)

        return replace(
            self, rules=rest(self.rules), locked=rest(self.locked), learned=rest(self.learned)
        )

    def keeping_locks_of(self, current: "Layer") -> "Layer":
        """Return this layer with the locked rules of `current`, which only `unlock` can free."""
        kept = list(self.rules)
        for place, text in enumerate(current.rules):
            if same(text) in current.locked and same(text) not in map(same, kept):
                kept.insert(place, text.rstrip())
        return replace(self, rules=tuple(kept), locked=current.locked)

    def edited(
        self, removed: Sequence[str], added: Sequence[str], inherited: Collection[str]
    ) -> "Layer":
        """Take rules out and learn others, which go last so that they have the last word."""
        gone = set(map(same, removed)) - set(self.locked)
        rest = self.without(gone)
        new = {same(text): text for text in added if same(text) not in map(same, rest.rules)}
        layer = replace(
            rest,
            rules=(*rest.rules, *new.values()),
            learned=(*rest.learned, *new),
            hidden=tuple(dict.fromkeys((*self.hidden, *sorted(gone.intersection(inherited))))),
        )
        while True:
            free = [text for text in layer.learned if text not in layer.locked]
            if len(free) <= MAX_LEARNED_RULES and sum(map(len, free)) <= MAX_LEARNED_CHARACTERS:
                return layer
            layer = layer.without({free[0]})


def merge(default: str, layers: Sequence[tuple[Labels, Layer]]) -> list[Rule]:
    """Return the rules in force, from the default and the `layers` from the root down.

    A layer can hide an earlier rule, unless that rule is locked.
    """
    replaced = any(layer.replaces_default for _, layer in layers)
    defaults = [] if replaced else split(default)
    merged = [Rule(text=text, scope=None, locked=False) for text in defaults]
    for labels, layer in layers:
        merged = [rule for rule in merged if rule.locked or same(rule.text) not in layer.hidden]
        places = {same(rule.text): place for place, rule in enumerate(merged)}
        for text in layer.rules:
            rule = Rule(text=text, scope=labels, locked=same(text) in layer.locked)
            if (place := places.get(same(text))) is None:
                merged.append(rule)
            elif not merged[place].locked:
                merged[place] = rule
    return merged
