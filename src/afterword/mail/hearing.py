"""The one way in for what the owner says: it becomes a limit on their time, a rule or a fact."""

import re
from dataclasses import dataclass
from datetime import datetime, time
from typing import Any, Literal

from afterword import Fact, InvalidInputError, Source
from afterword.api import inspection
from afterword.base.language import claims, sentences
from afterword.base.language.dates.phrases import find_phrases
from afterword.mail import availability, remarks, rules, text, triage, weekly
from afterword.mail.cases import Case
from afterword.mail.parsing import Email
from afterword.mail.services import Services

# Words come as a comment on a triage or on a draft, as an answer, or through `mail away`.
Way = Literal["triage", "comment", "answer", "away"]
# This key in a fact's metadata says that the owner lets anyone be told.
PUBLIC = "tell_anyone"
_UNLIKELY, _GENERAL, _SURE, _CERTAIN = 0.3, 0.55, 0.85, 0.95
# "It is public" points back at a fact, and "The price list is public" names its own.
_OWN_SUBJECT = re.compile(r"(?i)(?:the|our|my) ")
_CLAUSE_END = re.compile(r"(?<=[,;]) | (?=(?:but|so) )")
_FIRST_PERSON = re.compile(r"(?i)\b(?:i|my)\b")
_MAX_FEEDBACK, _MAX_SENT_SENTENCES = 1_000, 12


@dataclass(frozen=True, slots=True)
class Heard:
    # What the words became. `detail` goes on from there, and quotes only public words.
    what: str
    detail: str = "."
    fact: str | None = None
    # This was queued for the instructions to learn from.
    feedback: str | None = None
    is_limit: bool = False

    @property
    def shown(self) -> str:
        return self.what + (f" ({self.fact})" if self.fact else "") + self.detail


def _sentences(words: str) -> list[str]:
    return [" ".join(one.split()) for one in sentences.texts(words)]


def _bounds(words: str, at: datetime) -> dict[str, Any] | None:
    """Return from and until when a limit holds, or None if it names no times that can be kept."""
    start, end = inspection.validity_of(words, at)
    found = [one for one in find_phrases(words, at, future=True) if one.end]
    if weekly.repeats(words):
        found = [one for one in found if weekly.read(words[slice(*one.span)]) is None]
        start, end = (start, end) if found else (None, None)
    # As a fact, "Dentist on Friday from 2 to 4" would last. As a limit it is about one day.
    if end is None and found:
        days = (found[0].start, found[-1].end)
        start, end = (datetime.combine(x, time(), at.tzinfo) if x else None for x in days)
        start = start if start and end and at < start < end else None
    is_timed = (end or weekly.read(words) is not None) and not weekly.is_beyond_a_week(words)
    return {"valid_from": start, "valid_until": end} if is_timed else None


def _limiting(sentence: str) -> str:
    """Drop a clause that names a time and limits nothing, as in "Not Tuesday, offer Wednesday"."""

    def is_kept(clause: str) -> bool:
        is_own = weekly.read(clause) is not None and claims.content(weekly.without_times(clause))
        return not is_own or availability.limit_chance(clause) >= _UNLIKELY

    clauses = _CLAUSE_END.split(sentence)
    return sentence if len(clauses) == 1 else " ".join(filter(is_kept, clauses)).rstrip(",;")


def _keep_limit(services: Services, words: str, bounds: dict[str, Any], **more: Any) -> Fact:
    marks = {availability.MARK: True}
    return services.user.remember(words, read_dates=False, metadata=marks, **bounds, **more)


def hear(services: Services, words: str, way: Way, case: Case | None = None) -> list[Heard]:
    now, heard, found = datetime.now(services.config.zone), [], remarks.chances(words)
    # An answer often names a time for its one meeting.
    likely = _SURE if way == "answer" else availability.LIKELY_LIMIT

    def is_limit(part: str, least: float = likely) -> bool:
        # In a comment, the rest of the sentence shows whether it is about one meeting only.
        judged = _limiting(part) if way == "away" else part
        return availability.limit_chance(judged) >= least and bool(_bounds(_limiting(part), now))

    parts = _sentences(words)
    limits = list(filter(is_limit, parts))
    # What `mail away` is told is meant as a limit, unless it is rather a rule.
    is_meant = way == "away" and found["rule"] < 0.5
    # "Friday" alone can only be one, but "I'm free on Friday after all" says the opposite.
    least = _UNLIKELY if len(weekly.without_times(words).split()) > 1 else 0
    if not limits and is_limit(words, least if is_meant else likely):
        limits = parts = [words]
    for one in map(_limiting, limits):
        fact = _keep_limit(services, one, _bounds(one, now) or {})
        detail = f": {availability.describe(fact)}."
        heard.append(Heard("A limit on your time", detail, fact.id, is_limit=True))
    if is_meant and not limits:
        raise InvalidInputError(
            "It was not kept: it names no days or weekly hours in which you cannot meet. Say it as "
            "in 'Away March 22-26' or 'No meetings before 10'. --unblock ID lifts a limit."
        )
    # "Ignore these, I'm away until May" is a rule for sorting too.
    rest = words if way == "triage" or not limits else " ".join(x for x in parts if x not in limits)
    return [*heard, _keep(services, rest, way, case, is_aside=rest != words)] if rest else heard


def _keep(services: Services, words: str, way: Way, case: Case | None, is_aside: bool) -> Heard:
    found = remarks.chances(words)
    if way != "away" and remarks.is_public(words):
        return _keep_public(services, words, case if way == "answer" else None)
    is_note = way == "answer" or is_aside or found["note"] >= (_SURE, _CERTAIN)[way == "triage"]
    if not is_note or found["rule"] + found["person"] >= _SURE:
        return _keep_rule(services, words, way, case)
    if case is None:
        fact = services.user.remember(words, metadata={rules.RULE_FOR: None})
        return Heard("A fact", ", which no draft is shown.", fact.id)
    asked = f"Asked {case.question!r}" if case.question else f"About {case.subject!r}"
    note = f"{text.one_line(asked, 200)}, the owner said: {words}"
    services.sent.add_answer(f"{case.id}-{case.round}-{way}", case.sender, note)
    return Heard("A fact for this message alone", ". If anyone may be told, say so.")


def _keep_rule(services: Services, words: str, way: Way, case: Case | None) -> Heard:
    """Keep a rule. Every draft sees a general one, so one in doubt stays with its person."""
    scope, purpose = services.user, "sorting" if way == "triage" else "all mail"
    start, end = inspection.validity_of(words, now := datetime.now(services.config.zone))
    if way == "triage" and not end and (bounds := _bounds(words, now)):
        # "I'm away this month. Ignore these." ends with the absence.
        is_away = max(map(availability.limit_chance, _sentences(words))) >= 0.5
        start, end = bounds.values() if is_away else (None, None)
    if case and case.sender and way == "triage":
        # "Never show me this" means nothing without its sender.
        whole = f"{words} (Said of mail from {case.sender}.)"
        words = whole if len(whole) <= _MAX_FEEDBACK else words
    elif case and case.sender and remarks.chances(words)["rule"] < _GENERAL:
        scope, purpose = services.sender(case.sender), f"replies to {case.sender}"
    seen = " The model reads it for drafts to anyone." * (purpose == "all mail")
    if end:
        marks = {rules.RULE_FOR: triage.NAME if way == "triage" else "replies"}
        fact = scope.remember(words, valid_from=start, valid_until=end, metadata=marks)
        return Heard(f"A rule for {purpose}", f", until before {end:%a %Y-%m-%d}.{seen}", fact.id)
    if seen:
        scope.feedback(words, background=True)
    else:
        scope.instructions(triage.NAME if way == "triage" else "tone").learn(words, background=True)
    return Heard(f"A rule for {purpose}", f", from the next `mail run` on.{seen}", feedback=words)


def _keep_public(services: Services, words: str, case: Case | None) -> Heard:
    """Keep the sentence that gives the permission, with the one that it points at."""
    parts = _sentences(words)
    last = max(range(len(parts)), key=lambda at: remarks.chances(parts[at])["public"])
    pair = parts[max(last - 1, 0) :][:2]
    words = parts[last] if _OWN_SUBJECT.match(parts[last]) else " ".join(pair)
    # A bare answer, such as a number, needs its question.
    question = case.question if case and case.question else ""
    is_bare = bool(question) and not claims.content(question) & claims.content(words)
    fact = services.user.remember(f"{question} " * is_bare + words, metadata={PUBLIC: True})
    return Heard("A fact that anyone may be told", f": {fact.text}", fact.id)


def agrees_to_a_time(services: Services, words: str, case: Case) -> bool:
    """Whether an answer speaks for a meeting's time, which may then break the owner's habits."""
    is_named = weekly.read(words) is not None
    return bool(case.question) or is_named or inspection.is_assent(services.user, words)


def hear_sent(services: Services, email: Email, source: Source, at: datetime) -> None:
    """Keep the owner's coming absences as limits, and what they say of themselves for triage."""
    at = at.astimezone(services.config.zone)
    for one in _sentences(email.text[:2_000])[:_MAX_SENT_SENTENCES]:
        if remarks.chances(one)["away"] >= _CERTAIN:
            bounds = _bounds(one := _limiting(one), at) or {}
            if (bounds.get("valid_until") or at) > datetime.now(at.tzinfo):
                _keep_limit(services, one, bounds, at=at, by="mail")
        # Within its letter, the reader would take a sentence for pasted text.
        elif _FIRST_PERSON.search(one) and inspection.is_lasting(services.user, one):
            services.sent.scope.remember(one, at=at, sources=[source], by="model:mail")
