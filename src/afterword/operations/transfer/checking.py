"""Reads every file of an import into a temporary file, and refuses them all if one has a fault."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import IO

from afterword.base import projects, validation
from afterword.base.paths import Labels
from afterword.base.serialization import fingerprint
from afterword.core import Progress, ScopeHandle
from afterword.errors import InvalidInputError, warn
from afterword.kinds.facts import versions
from afterword.kinds.facts.remembering import NewFact
from afterword.kinds.kind import Parsed
from afterword.kinds.threads.kind import ParsedMessage
from afterword.operations.transfer import clashes, documents, gathering, reading
from afterword.operations.transfer.gathering import Gathered, Member
from afterword.operations.transfer.parsed import (
    ParsedFolder,
    ParsedOrigin,
    ParsedScope,
    Placed,
    Skipped,
    is_unique_id,
    masked,
)
from afterword.operations.transfer.source import LineError, Source, UnknownFormatError
from afterword.operations.transfer.times import DateOrder, TimeReader
from afterword.storage.scratch import Scratch
from afterword.storage.tables import transcripts

_MOST_NAMED = 5


@dataclass(frozen=True, slots=True)
class Options:
    thread: str | None
    encoding: str | None
    date_order: DateOrder | None
    progress: Progress | None
    timezone: str | None = None
    # Whether each of Claude Code's transcripts goes to the scope of its project.
    by_project: bool = False
    # Whether all is masked. What goes to a project's scope is in any case.
    is_masked: bool = False


@dataclass(slots=True)
class Checked:
    """What is ready to be stored, scope by scope."""

    scratch: Scratch[Parsed] = field(default_factory=Scratch)
    _groups: dict[Labels, int] = field(default_factory=dict)

    def add(self, labels: Labels, parsed: Parsed) -> None:
        self.scratch.append(parsed, self._groups.setdefault(labels, len(self._groups)))

    def clear(self) -> None:
        self.close()
        self.scratch, self._groups = Scratch(), {}

    def close(self) -> None:
        self.scratch.close()

    def __iter__(self) -> Iterator[tuple[Labels, Parsed]]:
        scopes = list(self._groups)
        return ((scopes[group], parsed) for group, parsed in self.scratch)


@dataclass(slots=True)
class _Findings:
    """What the files that were read so far show about the others."""

    # Whether each fact goes to the scope of its `user_id`.
    by_user: bool = False
    users: set[str] = field(default_factory=set)
    # Whether some user's facts were put in the importing scope.
    has_unplaced: bool = False
    # The project of each folder of transcripts.
    projects: dict[PurePosixPath, Labels] = field(default_factory=dict)
    unknown: list[tuple[Member, UnknownFormatError]] = field(default_factory=list)
    homeless: list[Member] = field(default_factory=list)
    originals: dict[Labels, clashes.Originals] = field(default_factory=dict)
    advice: list[str] = field(default_factory=list)


def _place_of(member: Member) -> PurePosixPath:
    return PurePosixPath(member.origin or member.name)


def _check_each(
    scope: ScopeHandle, members: list[Member], options: Options, checked: Checked, found: _Findings
) -> None:
    def is_companion(member: Member) -> bool:
        """Whether a file only lies among transcripts, as Claude Code's notes on a project do."""
        return options.by_project and member.is_found and member.path.suffix != ".jsonl"

    done, total = 0, sum(one.size for one in members)
    for number, member in enumerate(sorted(members, key=is_companion)):
        homes = filter(None, map(found.projects.get, _place_of(member).parents))
        home = next(homes, None) if is_companion(member) else scope.labels
        if home is None:
            found.homeless.append(member)
        else:
            file = _File(replace(scope, labels=home), member, number, options, checked)
            with gathering.blaming(member.name), member.open() as stream:
                try:
                    file.check(stream, done, total, found)
                except UnknownFormatError as error:
                    if not member.is_found:
                        raise
                    found.unknown.append((member, error))
        done += member.size
        if options.progress:
            options.progress("checking", done, total)


def _named(members: list[Member]) -> str:
    names = ", ".join(member.name for member in members[:_MOST_NAMED])
    return names + f" and {len(members) - _MOST_NAMED:,} more" * (len(members) > _MOST_NAMED)


def check(scope: ScopeHandle, files: Gathered, options: Options, checked: Checked) -> None:
    with scope.reading() as transaction:
        # A project whose label was chosen in git's settings is known by what the hooks recorded.
        is_project = options.by_project or transcripts.are_in(transaction)
    options = replace(options, is_masked=is_project or scope.core.masks_secrets)
    _check_each(scope, files.members, options, checked, found := _Findings())
    # A file for each user shows only at the second one that they must be kept apart.
    if len(found.users) > 1 and found.has_unplaced:
        checked.clear()
        _check_each(scope, files.members, options, checked, found := _Findings(by_user=True))
    if more := found.advice[_MOST_NAMED:]:
        found.advice[_MOST_NAMED:] = [f"{len(more):,} more files lack speakers or times."]
    for advice in found.advice:
        warn(advice)
    if found.homeless:
        warn(
            f"No transcript shows the project of {_named(found.homeless)}. Every project would "
            "read them here, so they are left out. Import them with their project's --scope."
        )
        files.skipped["files of no known project"] += len(found.homeless)
    unknown = found.unknown
    if len(unknown) == len(files.members):
        with gathering.blaming(unknown[0][0].name):
            raise unknown[0][1]
    if unknown:
        names = _named([member for member, _ in unknown])
        warn(f"No chats, facts or notes were found in {names}. In the first, {unknown[0][1]}")
        files.skipped["files of no known format"] += len(unknown)
    present = frozenset(one.origin for one in files.members if one.origin)
    for folder in files.containers:
        for home in dict.fromkeys([scope.labels, *found.projects.values()]):
            checked.add(home, ParsedFolder(folder, present))
    for reason, count in files.skipped.items():
        checked.add(scope.labels, Skipped(reason, count))


class _File:
    """Checks one file, and gives ids to its records that have none."""

    def __init__(
        self, scope: ScopeHandle, member: Member, number: int, options: Options, checked: Checked
    ) -> None:
        self._scope, self._member, self._options, self._checked = scope, member, options, checked
        self._scratch = checked.scratch
        # What is counted is counted within one file, so that two copies give the same ids.
        self._salt = number.to_bytes(4)
        self._previous = b""
        self._default = str(member.path.with_suffix("")) if member.path.name else "input"

    def check(self, stream: IO[bytes], done: int, total: int, found: _Findings) -> None:
        member, options, home = self._member, self._options, self._scope.labels
        thread = self._default if options.thread is None else options.thread
        name = self._default if member.is_found else thread
        settings = reading.Settings(
            target=home,
            thread=validation.name(thread, "A thread's name"),
            suffix=member.path.suffix.lower(),
            origin=member.origin or (None if name == "input" else name),
            is_found=member.is_found,
            by_project=options.by_project,
            by_user=found.by_user,
        )
        if format := documents.format_of(stream, settings.suffix):
            origin = member.origin or (None if name == "input" else name + settings.suffix)
            for one in documents.notes(stream, format, origin, name, options.encoding):
                self._checked.add(home, self._storable(one, home))
            return
        source, order = Source(stream, options.encoding), options.date_order
        if (originals := found.originals.get(home)) is None:
            originals = found.originals[home] = clashes.Originals(self._scope)
        may_be_copy = options.thread is None
        self._scratch.mark()
        # The file's end can show how its start must be read, and then it is read once more.
        while True:
            reader = reading.Reader(settings, TimeReader(order))
            openings = clashes.Openings(settings.thread, originals.zone)
            for _ in self._read(source, reader, openings):
                if options.progress:
                    options.progress("checking", done + source.position, total)
            times = reader.times
            if times.ambiguous or (times.assumed_day_first and "mdy" in times.shown):
                order = next(iter(times.shown))
            elif len(reader.users) > 1 and not settings.by_user:
                settings = replace(settings, by_user=True)
            elif may_be_copy and (original := originals.name_for(openings)) != settings.thread:
                settings, may_be_copy = replace(settings, thread=original), False
            else:
                break
            self._scratch.rewind()
        found.advice += filter(None, [reader.unread.advice(member.name)])
        found.users |= reader.users
        found.has_unplaced |= bool(reader.users) and not settings.by_user
        if reader.project:
            found.projects.setdefault(_place_of(member).parent, reader.project)

    def _read(
        self, source: Source, reader: reading.Reader, openings: clashes.Openings
    ) -> Iterator[None]:
        """Read the file into the temporary one, and pause now and then."""
        origin = fingerprint(ascii(self._member.origin)) if self._member.origin else None
        unchosen = self._default if self._options.thread is None else None
        comparison, times = clashes.Comparison(self._scope, origin, unchosen), reader.times
        labels, first_ambiguous, self._previous = self._scope.labels, 0, b""
        for line, parsed in reader.read(source):
            labels = parsed.labels if isinstance(parsed, ParsedScope) else labels
            home = parsed.labels if isinstance(parsed, Placed) else labels
            parsed = parsed.parsed if isinstance(parsed, Placed) else parsed
            try:
                parsed = self._storable(parsed, home)
                if isinstance(parsed, ParsedMessage):
                    openings.add(parsed := self._identified(parsed, comparison))
                elif isinstance(parsed, NewFact):
                    parsed = self._identified_fact(parsed, home)
            except InvalidInputError as error:
                raise LineError(line, error) from None
            self._checked.add(home, parsed)
            first_ambiguous = first_ambiguous or (line if times.ambiguous else 0)
            if len(times.shown) > 1:
                both = " and ".join(map(repr, times.shown.values()))
                raise LineError(
                    line, f"the dates {both} put the day and month in different orders."
                )
            if not self._scratch.size % 500:
                yield
        if not times.ambiguous:
            for name in comparison.finish():
                if origin:
                    self._checked.add(self._scope.labels, ParsedOrigin(name, origin))
        elif not times.shown:
            raise LineError(
                first_ambiguous,
                f"{times.ambiguous!r} could have the day or the month first. "
                "Say which with --date-order dmy or --date-order mdy.",
            )

    def _storable(self, parsed: Parsed, home: Labels) -> Parsed:
        is_masked = self._options.is_masked or any(map(projects.is_label, home[-1:]))
        return masked(parsed) if is_masked else parsed

    def _identified(self, parsed: ParsedMessage, comparison: clashes.Comparison) -> ParsedMessage:
        if parsed.id and not parsed.stored_at and not parsed.is_unique:
            is_numbered = not is_unique_id(parsed.id)
            # Two exports of one conversation may differ, but two numbered logs must not mix.
            key = (b"" if is_numbered else self._salt) + _hash([parsed.thread, parsed.id])
            uses = self._scratch.occurrence(key)
            if uses > self._scratch.occurrence(key + parsed.message.digest):
                raise InvalidInputError(
                    f"the id {parsed.id!r} was used earlier in this thread for another "
                    "message. If it names a conversation, call it conversation_id."
                )
            if is_numbered:
                comparison.add(parsed)
        parsed = replace(parsed, id=parsed.id or self._derived_id(parsed))
        self._previous = parsed.thread.encode(errors="replace") + parsed.message.digest
        return parsed

    def _derived_id(self, parsed: ParsedMessage) -> str:
        """Make an id for an imported message that has none.

        The id is the same in a later, longer copy of the file, so that importing that copy adds
        only what is new. A repeated message, such as a second "ok", gets a different id.
        """
        at, thread = parsed.message.at, parsed.thread.encode(errors="replace")
        if at is None:
            when: object = self._previous.hex() if self._previous[:-16] == thread else ""
        else:
            when = at.timestamp() if at.tzinfo else at.isoformat()
        key = _hash([parsed.thread, parsed.message.digest.hex(), when])
        occurrence = self._scratch.occurrence(self._salt + key)
        return hashlib.sha256(key + str(occurrence).encode()).hexdigest()[:16]

    def _identified_fact(self, fact: NewFact, home: Labels) -> NewFact:
        """Give a fact a stable id, so that a later run skips it even if it was edited since."""
        identity = [fact.text, fact.key, fact.at, fact.valid_from, fact.valid_until]
        if fact.key is not None:
            key, value = self._salt + _hash([home, fact.key]), versions.digest(fact.text)
            previous = self._scratch.swap(key, value)
            if previous != value:
                # A value that returns to its key, as in Basic, Pro, Basic, is a new record.
                turn = self._scratch.occurrence(self._salt + _hash([home, identity]))
                identity += [str(turn)] if turn > 1 else []
                fact = replace(fact, follows_rival=previous is not None)
        return replace(fact, id=_hash(identity)[:8].hex())


def _hash(value: object) -> bytes:
    return hashlib.sha256(json.dumps(value, default=str).encode()).digest()[:16]
