"""The third step: chooses among the candidates, by a row of the table, and says nothing twice."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from afterword.kinds.profile.choosing import Repeats
from afterword.kinds.profile.entry import Entry
from afterword.prompt.limits import Limit
from afterword.prompt.lines import Candidate, Gathered, Line, Section
from afterword.recall.packing import TokenCounter

# A long text may take this share of the room that is left. Otherwise its best passage stands in.
_WHOLE_SHARE = 0.7
_SHORTEST_LINE_TOKENS, _LONGEST_TOKEN = 12, 20
# Once this many have not fitted, vetting the rest costs more than the last few tokens are worth.
_MOST_TOO_LONG = 50
# In these sections the words count and not when they were said, so a repeat adds nothing.
_SAID_ONCE = ("pinned", "profile", "shared", "notes", "decisions", "owner")


@dataclass(frozen=True, slots=True)
class Packed:
    # In the order in which they were chosen.
    lines: list[Line]
    # The sections that had to leave something out for want of room.
    incomplete: frozenset[Section]


def pack(
    gathered: Gathered,
    limits: Sequence[Limit],
    room: float,
    count: TokenCounter,
    cost_of: Callable[[Sequence[Line]], int],
    shown: Iterable[Candidate] = (),
) -> Packed:
    """Choose lines whose rendering stays within `room`, which is a ceiling and not a goal.

    `cost_of` gives the tokens of some lines as they will be rendered, and `shown` has what the
    prompt holds elsewhere.
    """
    packer = _Packer(room, count, cost_of)
    for one in shown:
        packer.note(one.line, one.entry)
    for limit in limits:
        packer.fill(gathered.get(limit.origin, ()), limit)
    chosen = packer.without_echoes()
    # A caller's counter need not give the sum of the lines for the whole.
    while chosen and room < math.inf and cost_of(chosen) > room:
        brought = packer.brought.get(chosen.pop(), ())
        chosen = [one for one in chosen if one not in brought]
    return Packed(chosen, frozenset(packer.incomplete))


@dataclass(slots=True)
class _Packer:
    room: float
    count: TokenCounter
    cost_of: Callable[[Sequence[Line]], int]
    # Each line with the profile's entry that it shows.
    chosen: dict[Line, Entry | None] = field(default_factory=dict)
    # The lines that came only because another needs them.
    brought: dict[Line, list[Line]] = field(default_factory=dict)
    incomplete: set[Section] = field(default_factory=set)
    _spent: Counter[Section] = field(default_factory=Counter)
    # One line of each section that has any, and what their tags and headings take.
    _firsts: dict[Section, Line] = field(default_factory=dict)
    _framing: int = 0
    _memories: set[object] = field(default_factory=set)
    _texts: list[str] = field(default_factory=list)
    _repeats: Repeats = field(default_factory=Repeats)

    def fill(self, candidates: Iterable[Candidate], limit: Limit) -> None:
        most, taken, too_long = limit.tokens(self.room - self._framing), 0, 0
        for one in candidates:
            section = one.line.section
            framing = self._framing_with(one.line)
            left = min(self.room - framing - self._spent.total(), most - self._spent[section])
            if taken >= limit.lines or left < _SHORTEST_LINE_TOKENS or too_long >= _MOST_TOO_LONG:
                self.incomplete.add(section)
                return
            if self._says_nothing_new(one):
                continue
            if self._take(one, left):
                self._firsts.setdefault(section, one.line)
                self._framing, taken = framing, taken + 1
            else:
                self.incomplete.add(section)
                too_long += 1

    def note(self, line: Line, entry: Entry | None) -> None:
        self._memories.add(_memory(line))
        if line.section in _SAID_ONCE and line.section != "profile":
            self._texts.append(_plain(line.words))
        if entry:
            self._repeats.add(entry)

    def without_echoes(self) -> list[Line]:
        """Return the lines, less the last conversation's words if another line has them."""
        serials = Counter(one.source.serial for one in self.chosen if one.source.kind == "message")
        lines = []
        for line in self.chosen:
            is_echo = line.section == "last conversation" and line.source.kind == "message"
            lines.append(line.bare if is_echo and serials[line.source.serial] > 1 else line)
        return lines

    def _cost(self, line: Line) -> int:
        return self.count(line.text) + 1

    def _framing_with(self, line: Line) -> int:
        if line.section in self._firsts or self.room == math.inf:
            return self._framing
        firsts = [*self._firsts.values(), line.bare]
        return max(self.cost_of(firsts) - sum(map(self._cost, firsts)), self._framing)

    def _statements_in(self, line: Line) -> list[Line]:
        """Return the chosen statements, and facts made of them, that a recalled message holds."""
        if line.section != "recalled" or line.source.kind != "message":
            return []
        return [
            one
            for one, entry in self.chosen.items()
            if one.section == "profile"
            and line.source.serial
            in (one.source.serial, entry and one.words in line.words and entry.message)
        ]

    def _has(self, line: Line) -> bool:
        """Whether a line is shown already, by itself or as a part of its message."""
        return _memory(line) in self._memories or any(_holds(one, line) for one in self.chosen)

    def _says_nothing_new(self, candidate: Candidate) -> bool:
        line = candidate.line
        if self._has(line):
            return True
        if line.section in _SAID_ONCE and any(_plain(line.words) in one for one in self._texts):
            return True
        if candidate.entry:
            return self._repeats.has(candidate.entry)
        if line.section != "recalled" or not line.hit or line.hit.role != "user":
            return False
        quoted = sum(len(one.words) + 1 for one in self._statements_in(line))
        return quoted >= len(line.words.strip()) or self._repeats.says(line.words, line.speaker)

    def _take(self, candidate: Candidate, left: float) -> bool:
        """Add a candidate with what it needs, if that fits. A message takes over its statements."""
        needs: list[Line] = []
        for one in candidate.needs:
            is_held = any(_holds(other, one) for other in (candidate.line, *needs))
            if not (is_held or self._has(one)):
                needs.append(one)
        line, shorter = candidate.line, candidate.shorter
        inside = self._statements_in(line)
        left += sum(self._cost(one) for one in inside if one.words in (shorter or line).words)
        left -= sum(map(self._cost, needs))
        # No token is longer than this, so a huge text need not be counted.
        cost = self._cost(line) if len(line.words) <= _LONGEST_TOKEN * left else math.inf
        if shorter and cost > _WHOLE_SHARE * left:
            line, cost = shorter, self._cost(shorter)
        if cost > left:
            return False
        for one in inside:
            if one.words in line.words:
                del self.chosen[one]
                self._spent[one.section] -= self._cost(one)
        for one in (*needs, line):
            self.chosen[one] = entry = candidate.entry if one is line else None
            self._spent[one.section] += self._cost(one)
            self.note(one, entry)
        self.brought[line] = needs
        return True


def _holds(whole: Line, part: Line) -> bool:
    is_same = part.source.serial > 0 and whole.source.serial == part.source.serial
    is_quoted = {whole.section, part.section} <= {"profile", "recalled"}
    return is_same and is_quoted and part.words.strip() in whole.words


def _memory(line: Line) -> object:
    """Name what a line shows. A statement has an id of its own, apart from its message's."""
    source = line.source
    is_apart = line.section in ("last conversation", "ending", "instructions", "decisions")
    wording = is_apart and (line.section, line.words)
    return source.span, source.kind, source.scope, source.thread, source.id, wording


def _plain(text: str) -> str:
    return " ".join(text.casefold().split()).strip(".")
