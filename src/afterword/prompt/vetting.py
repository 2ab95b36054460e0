"""Decides whether a memory may go into a prompt, and what must come with it.

A sensitive line goes only with a request that it bears on. Any line goes with the user's later word
on the same thing and with the setting in which it was said, or it stays out.
"""

import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import filterfalse, islice

from afterword.base.language import sentences
from afterword.base.language.claims import content
from afterword.base.language.passages import PASSAGE_BYTES
from afterword.core import ScopeHandle
from afterword.kinds.profile import choosing, indexing, topics
from afterword.kinds.profile.changes import Remark
from afterword.kinds.profile.entry import PRIVATE, Entry, names_in, sides_of
from afterword.kinds.profile.topics import Chances
from afterword.kinds.threads.quoting import BLANK
from afterword.operations.profile import Known
from afterword.prompt.limits import BARS
from afterword.prompt.lines import Candidate, Line, Section, Situation, quoting
from afterword.prompt.understand import Understanding
from afterword.reader.labels import NOTE, SIDES
from afterword.recall import hits
from afterword.recall.hits import Ranked
from afterword.recall.packing import is_from_document
from afterword.recall.said import Messages, Said
from afterword.records import Hit
from afterword.storage import addresses
from afterword.storage.rows import StatementRow
from afterword.storage.tables import statements, withheld

# A private line needs this chance of being on a side that the request bears on. With this
# nearness, the last chance is enough.
_BEARS, _NAMED, _MAY_BEAR = 0.2, 0.45, 0.03
# From this nearness, a request that concerns other people is taken to concern this one.
_SAME_PERSON = 0.33
# A message up to the first length is shown whole around its statement, and up to the second when it
# is recalled. A reply up to the third says nothing by itself.
_SHORT, _WHOLE, _BARE = 200, 300, 24
# A statement that is less sure than this is shown with the opening of its message.
_SURE, _OPENING, _TERSE = 0.8, 100, 70
# What has scrolled out of the thread is sent if it is among this many best hits.
_OF_OWN_THREAD = 2
# For a question about the past, this many best hits may be sent whole, however long they are.
_SENT_WHOLE, _SHARE_OF_BEST = 3, 0.45
# A piece of a document may match this much worse than the best piece.
_BEHIND_BEST = 1.2
# Of a longer fact, such as a whole chapter of notes, only the best passage is sent.
_LONG_FACT = 2_000
# In a repository, what sounds a little private is mostly the trouble of a build or a customer.
_PRIVATE_AT_WORK = 0.7
_PAGE, _LONGEST_EXCHANGE = 30, 400
_SETTINGS = {"played": "in a role-play", "pasted": "with pasted text"}
_CALL = re.compile(r"[\w-]+\(\{")


def is_speech(hit: Hit) -> bool:
    """Whether a hit is a note or was said. Tool calls and their output are soon out of date."""
    is_call = hit.role == "assistant" and _CALL.match(hit.text)
    return not is_call and hit.role not in ("tool", "system") and hit.text not in ("", BLANK)


class Vetting:
    """Vets memories for one request. If it `is_listing`, a statement is its bare sentence."""

    def __init__(
        self,
        scope: ScopeHandle,
        known: Known,
        message: Understanding,
        where: Situation,
        near: Mapping[Entry, float],
        *,
        is_listing: bool = False,
    ) -> None:
        self._scope, self._known, self._message, self._where = scope, known, message, where
        self._near, self._is_listing = near, is_listing
        self._is_past = message.kind == "about the past"
        self._private = _PRIVATE_AT_WORK if message.kind == "coding request" else PRIVATE
        self._is_by_time = self._is_broad = False
        self._said: dict[int, Said] = {}
        # For each message, the row of the user's message that opened its exchange.
        self._asked: dict[int, StatementRow] = {}
        self._withheld: Sequence[addresses.Stretch] = ()
        self._facts = {one.id: one for one in known.holding if one.fact}

    def entries(
        self,
        chosen: Iterable[Entry],
        why: str,
        section: Section = "profile",
        *,
        do_bear: bool = False,
    ) -> Iterator[Candidate]:
        """Yield what may be sent of some entries, which may be known to bear on the request."""
        changes, remaining = self._known.changes, iter(chosen)
        while page := list(islice(remaining, _PAGE)):
            # Only a question about the past wants a line of which nothing holds any more. To miss
            # a limit does harm, so a prompt has that beside its end, and the model settles it.
            current = [
                one
                if self._is_past or (one.is_limit and not self._is_listing)
                else changes.latest(one)
                for one in page
            ]
            later = {
                one: changes.after(one, only_news=self._is_past or self._is_listing)
                for one in current
                if (do_bear or self._may_send(one))
                and (len(one.text) <= choosing.LONGEST_LINE or one.is_marked)
            }
            self._load(one.message for entry, after in later.items() for one in (entry, *after))
            for entry, after in later.items():
                is_warned = entry.is_limit or entry.is_marked
                needs = self._corrections(after, section, is_warned=is_warned)
                if needs is not None and (lines := self._lines_of(entry, why, section)):
                    yield Candidate(lines[0], needs=(*lines[1:], *needs), entry=entry)

    def worth_sending(
        self,
        ranked: Sequence[Ranked],
        *,
        is_by_time: bool,
        is_broad: bool = False,
        settled: Container[int | None] = (),
    ) -> list[Ranked]:
        """Keep the hits that match well enough. Those that were asked for by their time all do.

        If the question `is_broad`, nothing private is taken to be its answer for ranking high.
        A message that is `settled`, such as a decision, need match no better than a fact.
        """
        kind = self._message.kind
        # For a coding agent, an earlier error leads to the exchange that mended it.
        takes_any = kind in ("about the past", "coding request")
        self._is_by_time, self._is_broad = is_by_time and takes_any, is_broad
        kept: list[Ranked] = []
        best = max((one.hit.score for one in ranked), default=0)
        pieces = [one for one in ranked if is_from_document(one.hit)]
        # A manual has something for every word, so whether it is asked about depends on meaning.
        is_on_topic = any(hits.match(one, meaning=2) >= BARS[kind].document for one in pieces)
        least = max(map(hits.match, pieces), default=0) - _BEHIND_BEST
        for place, one in enumerate(ranked):
            follows_kept = bool(kept) and kept[-1] is ranked[place - 1]
            is_partner = follows_kept and one.hit.explanation is None
            # The other half of an exchange has no score, and stands or falls with the first.
            judged = ranked[place - 1] if is_partner else one
            is_worth = self._is_by_time or hits.match(judged) >= self._bar(judged.hit) + is_partner
            is_worth |= one.serial in settled and hits.match(one) >= BARS[kind].fact
            if self._is_past:
                # An answer may have few of the question's words, and score by what is around it.
                is_worth |= is_partner or not place or one.hit.score >= _SHARE_OF_BEST * best
                # The later turns of a matter seldom name it, so for its course any lead will do.
                is_worth |= is_broad and (
                    one.hit.score > 0 or "recap" in (one.hit.explanation or ())
                )
            is_worth |= self._is_own(one.serial) and (is_partner or place < _OF_OWN_THREAD)
            if is_from_document(one.hit):
                is_worth = is_on_topic and hits.match(one) >= least
            if is_worth and one.hit.role != "system" and (takes_any or is_speech(one.hit)):
                kept.append(one)
        return kept

    def recalled(
        self, ranked: Sequence[Ranked], other_halves: Mapping[int, Sequence[Ranked]]
    ) -> Iterator[Candidate]:
        halves = [half for some in other_halves.values() for half in some]
        self._load(one.serial for one in (*ranked, *halves) if one.hit.kind == "message")
        for place, one in enumerate(ranked, 1):
            why = f"Result {place} of the search"
            # The first few are what a question about the past asks for, however it is worded.
            is_named = self._is_by_time or hits.match(one) >= BARS[self._message.kind].private
            is_named |= self._is_past and place <= 2 and not self._is_broad
            is_named |= self._is_own(one.serial)
            if one.hit.kind == "fact":
                yield from self._fact(one, why, is_named=is_named)
            elif (needs := self._with_message(one, is_named=is_named)) is not None:
                for half in filterfalse(self._may_echo, other_halves.get(one.serial, ())):
                    reason = "The other half of a question and its answer"
                    needs.append(self._line(half, reason, half.best))
                whole, shorter = self._line(one, why), self._line(one, why, one.best)
                if len(whole.words) > _WHOLE and not (self._is_past and place <= _SENT_WHOLE):
                    whole = shorter
                yield Candidate(whole, shorter if shorter.source.span else None, tuple(needs))

    def needed_by(self, ranked: Sequence[Ranked]) -> list[Line] | None:
        """Return what must come with some messages that were chosen elsewhere, or None."""
        self._load(one.serial for one in ranked)
        each = [
            self._with_message(one, is_named=self._is_by_time, is_chosen=True) for one in ranked
        ]
        return None if None in each else [line for some in each for line in some or ()]

    def is_open(self, serials: Sequence[int]) -> bool:
        """Whether these messages may be brought up with no reason: none is private or outdated."""
        with self._scope.reading() as transaction:
            rows = statements.wholes(transaction, serials).values()
        return not any(row.setting or self._is_private(row) for row in rows)

    def may_quote(self, serials: Sequence[int], words: str) -> bool:
        """Whether an earlier task may stand alone: it is not private, dismissed or outdated."""
        with self._scope.reading() as transaction:
            rows = statements.wholes(transaction, serials).values()
        return not any(
            row.setting == indexing.DISMISSED
            or (self._is_private(row) and not self._bears(topics.unpacked(row.chances)))
            or any(one.is_change for one in self._later(row, words, only_news=True))
            for row in rows
        )

    def _later(self, asked: StatementRow, words: str, *, only_news: bool) -> list[Entry]:
        sides, terms = sides_of(topics.unpacked(asked.chances)), frozenset(content(words))
        said = Remark(asked.at, asked.serial, asked.speaker, sides, terms, names_in(words))
        return self._known.changes.later(said, only_news=only_news)

    def _is_own(self, serial: int) -> bool:
        """Whether a message is in the thread that asks, where nothing that was said is a secret."""
        return serial > 0 and addresses.thread_of(serial) == self._where.thread

    def _may_echo(self, one: Ranked) -> bool:
        """Whether a reply may repeat what was withheld in its thread, where its model saw that."""
        start = addresses.thread_serials(addresses.thread_of(one.serial))[0]
        is_after = any(start <= first < one.serial for first, _ in self._withheld)
        return is_after and one.hit.role != "user" and not self._is_own(one.serial)

    def _bar(self, hit: Hit) -> float:
        bar = BARS[self._message.kind]
        return bar.fact if hit.kind == "fact" else bar.said if hit.role == "user" else bar.reply

    def _bears(self, chances: Chances) -> bool:
        is_asked = self._message.kind == "about the user"
        return is_asked or topics.fit(self._message.sides, chances) >= _BEARS

    def _may_name(self, chances: Chances) -> bool:
        """Whether shared words may be more than chance, as they are not for a visa and a Visa."""
        is_open = self._message.kind not in ("impersonal", "task")
        return is_open or topics.fit(self._message.sides, chances) >= _MAY_BEAR

    def _may_send(self, entry: Entry) -> bool:
        speakers = self._where.speakers
        is_others = bool(speakers and entry.speaker) and entry.speaker not in speakers
        if is_others and entry.topic == "order":
            return False
        is_named = self._near.get(entry, 0) >= _NAMED and self._may_name(entry.chances)
        if entry.topic == indexing.OTHER and not (is_named or entry.is_marked):
            # Someone else's illness does not bear on the user's own, or on a card for a third.
            is_secret = entry.chances.get("private", 0) >= self._private
            is_meant = self._near.get(entry, 0) >= _SAME_PERSON
            is_meant |= self._bears({**entry.chances, "people": 0})
            return self._bears({"people": 1}) and (is_meant or not is_secret)
        return (
            entry.chances.get("private", 0) < self._private
            or entry.is_always_sent
            or is_named
            or self._bears(entry.chances)
        )

    def _is_private(self, whole: StatementRow) -> bool:
        # What is not read yet may be anything.
        return not whole.grade or topics.unpacked(whole.chances).get("private", 0) >= self._private

    def _corrections(
        self, later: Iterable[Entry], section: Section, *, is_warned: bool = False
    ) -> list[Line] | None:
        """Return the lines for later words, or None if one is too private to be sent."""
        lines = []
        for one in later:
            if not one.fact and addresses.is_within(one.message or 0, self._where.skip):
                continue
            if self._may_send(one) or self._is_past or (is_warned and one.is_change):
                lines += self._lines_of(one, "A later word on the same thing", section)
            elif one.is_change:
                return None
        return lines

    def _fact(self, one: Ranked, why: str, *, is_named: bool) -> Iterator[Candidate]:
        hit = one.hit
        section: Section = "recalled" if hit.scope == self._scope.labels else "shared"
        line, shorter = quoting(section, hit, why), None
        if len(hit.text) > _LONG_FACT:
            line = quoting(section, hit, why, span=one.best)
        elif len(hit.text) > PASSAGE_BYTES:
            shorter = quoting(section, hit, why, span=one.best)
        if (entry := self._facts.get(hit.id)) is None:
            # The user's own document may be a doctor's letter. The profile has not read it.
            if section == "shared" or is_named or self._is_open_or_bears(hit.text):
                yield Candidate(line, shorter)
        elif is_named or self._may_send(entry) or (entry.is_shared and entry.topic == "background"):
            later = self._known.changes.after(entry, only_news=True)
            self._load(one.message for one in later)
            if (needs := self._corrections(later, "recalled")) is not None:
                yield Candidate(line, shorter, tuple(needs), entry)

    def _is_open_or_bears(self, note: str) -> bool:
        said = self._scope.core.encoding.reader().read(note[:PASSAGE_BYTES], [NOTE]).sentences
        chances = indexing.overall(said)
        return chances.get("private", 0) < PRIVATE or self._bears(chances)

    def _with_message(
        self, one: Ranked, *, is_named: bool, is_chosen: bool = False
    ) -> list[Line] | None:
        """Return what must come with a recalled message, or None if it must stay out.

        A reply is as private, as outdated and as much a part of a game as what it answers.
        """
        text, is_user = one.hit.text, one.hit.role == "user"
        # "Canberra." may answer a question, but no reply so short tells the course of a matter.
        if self._may_echo(one) or (self._is_broad and not is_user and len(text) <= _BARE):
            return None
        if (asked := self._asked.get(one.serial)) is None or asked.serial not in self._said:
            return [] if is_user or self._is_past or len(text) > _BARE else None
        is_small_talk = asked.topic == "chat" and not any(asked.chances[: len(SIDES)])
        is_bare = is_small_talk if is_user else len(text) <= _BARE
        chances = topics.unpacked(asked.chances)
        if asked.setting == indexing.DISMISSED or (is_bare and not (self._is_past or is_chosen)):
            return None
        is_named &= self._is_own(one.serial) or not asked.grade or self._may_name(chances)
        if self._is_private(asked) and not (is_named or self._bears(chances)):
            return None
        later = self._later(asked, text[one.best], only_news=self._is_past)
        self._load(entry.message for entry in later)
        if (needs := self._corrections(later, "recalled")) is None:
            return None
        is_cut = one.best.start and len(text) > _WHOLE
        if asked.setting in _SETTINGS and (is_cut or not is_user):
            needs += self._opening(asked.serial, "recalled")
        return needs

    def _line(self, one: Ranked, why: str, span: slice | None = None) -> Line:
        setting = self._setting(one.serial)
        return quoting("recalled", one.hit, why, one.serial, span, setting=setting)

    def _setting(self, serial: int) -> str:
        asked = self._asked.get(serial)
        return _SETTINGS.get(asked.setting, "") if asked else ""

    def _lines_of(self, entry: Entry, why: str, section: Section) -> list[Line]:
        """Return an entry's line, and then any line that gives its setting."""
        hit = choosing.as_hit(entry, self._known.labels, self._known.zone)
        if entry.fact:
            line = quoting("shared" if entry.is_shared else section, hit, why)
            # A model may have missed that what it read was pasted or played.
            serial = entry.message or 0
            is_set = not entry.is_always_sent and self._setting(serial)
            setting = self._opening(serial, section) if is_set and serial in self._said else []
            return [line, *(setting or self._own_words(entry, section))]
        serial, span = entry.message or 0, (entry.start, entry.start + len(entry.text))
        if entry.is_accepted:
            line = quoting(section, replace(hit, role="assistant"), why, setting="the user agreed")
            return [replace(line, source=replace(line.source, serial=serial, span=span))]
        said, whole, framing = self._said.get(serial), self._asked.get(serial), list[Line]()
        if not self._is_listing:
            if not (said and whole) or said.view.text[slice(*span)] != entry.text:
                return []  # It was changed a moment ago.
            is_doubtful = entry.confidence < _SURE and entry.topic != indexing.NEWS
            is_open = entry.chances.get("private", 0) >= PRIVATE or not self._is_private(whole)
            is_open &= whole.setting != indexing.DISMISSED
            # Its neighbours often hold what it means: "Can I take it with X? Been on it a year."
            is_terse = len(entry.text) <= _TERSE and not whole.setting
            has_more = (is_doubtful or is_terse) and not entry.is_always_sent
            is_short = len(said.view.text) <= _SHORT
            if is_open and has_more and is_short and not self._has_outdated(entry):
                span, hit = (0, len(said.view.text)), replace(hit, text=said.view.text)
            elif is_open and is_doubtful and whole.setting and entry.start:
                framing = self._opening(serial, section)
        is_played = self._setting(serial) == _SETTINGS["played"] and entry.confidence < _SURE
        line = quoting(section, hit, why, setting=_SETTINGS["played"] * is_played)
        return [replace(line, source=replace(line.source, serial=serial, span=span)), *framing]

    def _own_words(self, entry: Entry, section: Section) -> list[Line]:
        """Give the words behind a paraphrased change or limit: code cannot tell a good one."""
        serial, quote = entry.message or 0, entry.must_be_heard and entry.quote
        said, whole = self._said.get(serial), self._asked.get(serial)
        if not (quote and said and whole) or (start := said.view.text.find(quote)) < 0:
            return []
        # The same words may also stand behind a fact that has been changed or taken back.
        holding = {one.text for one in self._facts.values() if one.message == serial}
        cited = self._known.entries.facts.citing.get(serial, ())
        is_stale = any(x not in holding and (not y or y in quote or quote in y) for x, y in cited)
        is_hidden = whole.setting == indexing.DISMISSED
        if is_stale or is_hidden or addresses.is_within(serial, self._where.skip):
            return []
        span = slice(start, start + len(quote))
        return [self._quoted(serial, span, section, "A model worded another line from it")]

    def _has_outdated(self, entry: Entry) -> bool:
        """Whether another statement of an entry's message has a later change."""
        changes, now = self._known.changes, self._known.moment
        holding = (one for one in changes.siblings(entry) if one.fact or not one.has_ended(now))
        each = (changes.after(one, only_news=True) for one in holding)
        return any(one.is_change for later in each for one in later)

    def _opening(self, serial: int, section: Section) -> list[Line]:
        if addresses.is_within(serial, self._where.skip):
            return []
        text = self._said[serial].view.text
        _, stop = next(sentences.split(text[:_OPENING], at_colons=True), (0, 0))
        span = slice(0, len(text) if len(text) <= _SHORT else stop)
        return [self._quoted(serial, span, section, "It gives the setting of another line")]

    def _quoted(self, serial: int, span: slice, section: Section, why: str) -> Line:
        hit = hits.of_message(self._said[serial], self._scope.labels, self._known.zone)
        return quoting(section, hit, why, serial, span, setting=self._setting(serial))

    def _load(self, serials: Iterable[int | None]) -> None:
        """Read how the exchange of each of these messages began."""
        new = {one for one in serials if one and one not in self._asked}
        if self._is_listing or not new:
            return
        with self._scope.reading() as transaction:
            self._withheld = withheld.marked(transaction)
            rows = statements.wholes(transaction, {one - back for one in new for back in (0, 1)})
            for one in new:
                start = addresses.thread_serials(addresses.thread_of(one))[0]
                first = max(start, one - _LONGEST_EXCHANGE)
                near = [rows[at] for at in (one, one - 1) if at in rows]
                for row in (near or statements.latest_wholes(transaction, first, one, 1))[:1]:
                    self._asked[one] = self._asked[row.serial] = row
            wanted = {self._asked[one].serial for one in new if one in self._asked}
            self._said |= Messages(transaction).read(wanted - {*self._said})
