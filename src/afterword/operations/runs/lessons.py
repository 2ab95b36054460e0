"""Lessons: what overcame a tool's error, and how often that has helped.

Each attempt is an episode in the scope where it was made, so it goes with its messages and with its
user. A team that shares lessons reads only which tools and arguments were involved, and no value.
"""

import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from afterword.base import paths
from afterword.kinds.episodes import recording
from afterword.kinds.episodes.recording import REMEDIES
from afterword.operations.context.turns import Turn
from afterword.operations.runs.calls import Made, arguments_of, made
from afterword.records import Lesson
from afterword.storage.tables import episodes
from afterword.storage.tables.episodes import Attempt
from afterword.storage.transaction import Transaction

WORKED, FAILED = "worked", "failed"
# A failed call counts as made again within this many calls, if this share of its values recurs.
_LOOKED_AHEAD, _SAME_CALL = 30, 0.3
_MOST_BETWEEN, _MOST_READ, _RETIRED_AFTER = 3, 2_000, 3
_READERS = ("cat", "ls", "head", "tail", "grep", "rg", "find", "which", "wc", "less", "stat")
_NAME = re.compile(r"[A-Za-z_][\w.-]{0,63}", re.ASCII)


@dataclass(frozen=True, slots=True)
class Retry:
    """A failure, the last call that was made again for it, and the calls between the two."""

    first: Made
    between: Sequence[Made]
    last: Made
    changed: Sequence[str]
    has_asked: bool

    @property
    def calls(self) -> str:
        return ", then ".join(f"{one.tool}({one.arguments})" for one in (*self.between, self.last))

    @property
    def way(self) -> dict[str, object]:
        """Describe the retry only by names from the tools' schemas, which are nobody's values."""
        tools = dict.fromkeys(one.tool for one in self.between)
        return {
            "tool": self.last.tool if _NAME.fullmatch(self.last.tool) else "the tool",
            "asked": self.has_asked,
            "after": list(filter(_NAME.fullmatch, tools)),
            "changed": [one for one in self.changed if re.fullmatch(r"[a-z][A-Za-z_-]{0,63}", one)],
        }


def retries(turns: Sequence[Turn]) -> Iterator[Retry]:
    """Yield what came of each error whose call was made again."""
    calls = [(made(turn, call), arguments_of(call)) for turn in turns for call in turn.calls]
    if not any(one.failed for one, _ in calls):
        return
    asked = [turn.serial for turn in turns if turn.role == "user"]
    values = [
        set(re.findall(r"[^\W_]+", str([*given.values()])[:4_000].lower())) for _, given in calls
    ]
    uses = Counter(
        (one.tool, word) for (one, _), words in zip(calls, values, strict=True) for word in words
    )

    def likeness(earlier: int, later: int) -> float:
        """Say how much of a call a later one repeats. What all calls of a tool have says little."""
        (one, was), (other, now) = calls[earlier], calls[later]
        if one.tool != other.tool or one.serial >= other.serial or _is_for_another(was, now):
            return 0
        counts = {word: uses[one.tool, word] for word in values[earlier]}
        weights = {word: 1 if count <= 2 else 1 / count for word, count in counts.items()}
        shared = sum(weights[word] for word in values[earlier] & values[later])
        return shared / sum(weights.values()) if weights else 1

    repeats = set[int]()
    for start, (first, _) in enumerate(calls):
        if not first.failed or start in repeats:
            continue
        failed, before, last = start, start, None
        best = 0.0
        for place in range(start + 1, min(start + 1 + _LOOKED_AHEAD, len(calls))):
            one, share = calls[place][0], likeness(failed, place)
            if share < _SAME_CALL or share <= best:
                continue
            # A later call that is more like the failed one shows that this was only on the way.
            if not one.failed:
                before, last, best = failed, place, share
            elif one.signature == first.signature and not best:
                before, last = failed, place
                repeats.add(failed := place)
        if last is not None:
            (old, was), (new, now) = calls[before], calls[last]
            others = calls[before + 1 : last]
            between = [one for one, given in others if not (one.failed or _only_looks(given))]
            changed = sorted(name for name in {*was, *now} if was.get(name) != now.get(name))
            has_asked = any(old.serial < one < new.serial for one in asked)
            yield Retry(first, between[-_MOST_BETWEEN:], new, changed, has_asked)


def _is_for_another(was: dict[str, Any], now: dict[str, Any]) -> bool:
    """Whether a call only looks at files, or has another number in its first argument, an id."""
    if _only_looks(now) and not _only_looks(was):
        return True
    name = next(iter(was), "")
    ids = [str(one[name]) for one in (was, now) if isinstance(one.get(name), str | int)]
    numbers = [re.findall(r"\d+", one) for one in ids if " " not in one]
    return len(was) > 1 and len(numbers) == 2 and all(numbers) and numbers[0] != numbers[1]


def _only_looks(arguments: dict[str, Any]) -> bool:
    command = str(arguments.get("command") or arguments.get("cmd") or "")
    return command.partition(" ")[0] in _READERS and not re.search(r"[>;&|]", command)


def team_of(transaction: Transaction) -> str | None:
    """Return the path of the nearest scope that this one reads and shares its lessons in."""
    for source in transaction.visible():
        chosen = json.loads(source.state.learning or "{}").get("share_lessons")
        if chosen is not None:
            return source.key.path if chosen else None
    return None


def remedy(transaction: Transaction, failure: Made, before: datetime) -> tuple[str, str] | None:
    """Return what overcame an error until a moment, and its episode's id if that is the scope's."""
    digest, team = recording.digest(failure.signature), team_of(transaction)

    def best(shared_in: str | None) -> Attempt | None:
        attempts = episodes.attempts(transaction, REMEDIES, shared_in, digest, _MOST_READ)
        ways = _by_way(one for one in attempts if one.stored_at <= before).values()
        good = [each for each in ways if any(map(_got_past, each)) and not _keeps_failing(each)]
        chosen = max(good, key=_merit, default=[])
        return max(filter(_got_past, chosen), key=_has_worked, default=None)

    if transaction.state.episode_changes and (found := best(None)):
        way, id = json.loads(found.body)["output"], found.id
    elif team is not None and (found := best(team)):
        way, id = _described(found), ""
    else:
        return None
    if not _has_worked(found):
        way = f"{way}. Take care: that run was then reported as having gone wrong"
    return way, id


def _merit(attempts: Sequence[Attempt]) -> tuple[bool, int]:
    helped = sum(map(_has_worked, attempts))
    return helped > 0, helped - (len(attempts) - helped)


def listing(transaction: Transaction) -> list[Lesson]:
    """List a scope's lessons, the most helpful first. A team's are those of all its members."""
    team = transaction.key.path if team_of(transaction) == transaction.key.path else None
    attempts = episodes.attempts(transaction, REMEDIES, team, None, _MOST_READ)
    owners = defaultdict(set)
    for one in attempts:
        owners[one.digest].add(one.path)
    found = []
    for id, each in _by_way(attempts).items():
        # Words that two people's errors have in common are the tool's, and not a person's.
        is_open = team is None or len(owners[each[0].digest]) > 1
        shown = next(filter(_has_worked, each), each[0])
        helped = sum(map(_has_worked, each))
        found.append(
            Lesson(
                id=id,
                error=json.loads(shown.body)["input"] if is_open else None,
                remedy=_described(shown),
                helped=helped,
                harmed=len(each) - helped,
                retired=_keeps_failing(each),
                sources=tuple((paths.from_path(one.path), one.id) for one in each),
            )
        )
    return sorted(found, key=lambda one: one.harmed - one.helped)


def _by_way(attempts: Iterable[Attempt]) -> dict[str, list[Attempt]]:
    """Group attempts by their error and by what was changed, or else done first."""
    found = defaultdict(list)
    for one in attempts:
        way = json.loads(one.metadata or "{}")
        if "changed" in way:
            identity = one.digest + json.dumps(way["changed"] or [way.get("after")]).encode()
            found[hashlib.sha256(identity).hexdigest()[:12]].append(one)
    return found


def _has_worked(attempt: Attempt) -> bool:
    return _got_past(attempt) and "rejected" not in json.loads(attempt.metadata or "{}")


def _got_past(attempt: Attempt) -> bool:
    return bool(json.loads(attempt.body).get("outcome") == WORKED)


def _keeps_failing(latest_first: Sequence[Attempt]) -> bool:
    latest = latest_first[:_RETIRED_AFTER]
    return len(latest) == _RETIRED_AFTER and not any(map(_got_past, latest))


def _described(attempt: Attempt) -> str:
    way = json.loads(attempt.metadata or "{}")
    changed = f" with a change to {', '.join(way['changed'])}" if way["changed"] else ""
    steps = [*["ask the user"] * way["asked"], *(f"call {one}" for one in way["after"])]
    return ", then ".join([*steps, f"call {way['tool']} again{changed}"])
