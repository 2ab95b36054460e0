"""What the gathering step is told, and what it hands to the packing step."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from afterword.kinds.profile.entry import Entry
from afterword.prompt.limits import Origin
from afterword.prompt.lines import Line
from afterword.storage.addresses import Stretch


@dataclass(frozen=True, slots=True, kw_only=True)
class Situation:
    """Where a conversation stands when its next prompt is built."""

    # The thread's number, which is 0 if nothing of it is stored, and whether it has just begun.
    thread: int
    is_new: bool
    # The messages that must not be brought up, mostly because they are shown.
    skip: tuple[Stretch, ...]
    at: object
    # The name on the message to answer, where several people speak.
    speakers: Collection[str] = ()
    with_profile: bool = True
    has_runs: bool = False
    # The words of the history. A message that was sent twice is not recalled beside itself.
    copies: Collection[str] = ()


@dataclass(frozen=True, slots=True)
class Candidate:
    line: Line
    # What may stand in for a long line: its most telling passage.
    shorter: Line | None = None
    # What must come with it: an answer with its question, and an old line with its correction.
    needs: tuple[Line, ...] = ()
    # The profile's entry that it shows.
    entry: Entry | None = None


Gathered = Mapping[Origin, Iterable[Candidate]]
