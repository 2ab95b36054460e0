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
_SURE, _CERTAIN = 0.85, 0.95
# "It is public" points back at a fact, and "The price list is public" names its own.
_OWN_SUBJECT = re.compile(r"(?i)(?!it|that|this).*\b(?:the|our|my)\b")
_FIRST_PERSON = re.compile(r"(?i)\b(?:i|my)\b")
_MAX_FEEDBACK, _MAX_SENT_SENTENCES = 1_000, 12


@dataclass(frozen=True, slots=True)
class Heard:
    # This says what became of the words. It does not quote them, since they may be forgotten.
    shown: str
    # This was queued for the instructions to learn from.
    feedback: str | None = None
    is_limit: bool = False


def _sentences(words: str) -> list[str]:
    return [" ".join(words[start:end].split()) for start, end in sentences.split(words)]


def _bounds(words: str, at: datetime) -> dict[str, Any] | None:
    """Return from and until when a limit holds, or None if it names no times at all."""
    start, end = inspection.validity_of(words, at)
    week = weekly.read(words)
    if end is None:
        # As a fact, "Dentist on Friday from 2 to 4" would last. As a limit it is about one day.
        found = [one for one in find_phrases(words, at, future=True) if one.end]
        if weekly.repeats(words):
            found = [one for one in found if weekly.read(words[slice(*one.span)]) is None]
        if found:
            days = (found[0].start, found[-1].end)
            start, end = (datetime.combine(x, time(), at.tzinfo) if x else None for x in days)
            start = start if start and end and at < start < end else None
    return {"valid_from": start, "valid_until": end} if end or week is not None else None


def _keep_limit(services: Services, words: str, bounds: dict[str, Any], **more: Any) -> Fact:
    marks = {availability.MARK: True}
    return services.user.remember(words, read_dates=False, metadata=marks, **bounds, **more)


def hear(services: Services, words: str, way: Way, case: Case | None = None) -> list[Heard]:
    now, heard = datetime.now(services.config.zone), []

    # An answer often names a time for its one meeting.
    likely = _SURE if way == "answer" else availability.LIKELY_LIMIT

    def is_limit(part: str, least: float = likely) -> bool:
        return availability.limit_chance(part) >= least and _bounds(part, now) is not None

    parts = _sentences(words)
    limits = list(filter(is_limit, parts))
    # Whatever `mail away` is told is a limit, unless it is plainly a rule.
    is_meant = way == "away" and remarks.chances(words)["rule"] < _SURE
    if not limits and is_limit(words, 0 if is_meant else likely):
        limits = parts = [words]
    for one in limits:
        fact = _keep_limit(services, one, _bounds(one, now) or {})
        shown = f"A limit on your time ({fact.id}): {availability.describe(fact)}."
        heard.append(Heard(shown, is_limit=True))
    if is_meant and not limits:
        raise InvalidInputError(
            "It names no days or hours, so it was not kept. Say when, as in 'Away March 22-26' "
            "or 'No meetings before 10'."
        )
    rest = " ".join(one for one in parts if one not in limits) if limits else words
    return [*heard, _keep(services, rest, way, case, is_aside=bool(limits))] if rest else heard


def _keep(services: Services, words: str, way: Way, case: Case | None, is_aside: bool) -> Heard:
    user, found = services.user, remarks.chances(words)
    is_rule = found["rule"] + found["person"] >= _SURE
    if way in ("comment", "answer") and remarks.is_public(words):
        return _keep_public(services, words, case if way == "answer" else None)
    is_note = way == "answer" or is_aside or (way == "comment" and found["note"] >= _SURE)
    if is_note and not is_rule:
        if case is None:
            fact = user.remember(words, metadata={rules.RULE_FOR: None})
            return Heard(f"A fact ({fact.id}), which no draft is shown.")
        asked = f"Asked {case.question!r}" if case.question else f"About {case.subject!r}"
        note = f"{text.one_line(asked, 200)}, the owner said: {words}"
        services.sent.add_answer(f"{case.id}-{case.round}-{way}", case.sender, note)
        return Heard("A fact for this reply alone. If anyone may be told, say so.")
    is_personal = case and case.sender and way != "triage" and found["person"] > found["rule"]
    if case and way == "triage" and case.sender:
        # "Never show me this" means nothing without its sender.
        whole = f"{words} (Said of mail from {case.sender}.)"
        said = whole if len(whole) <= _MAX_FEEDBACK else words
    else:
        said = words
    purpose = "sorting" if way == "triage" else "replies"
    scope = services.sender(case.sender) if case and is_personal else user
    purpose += f" to {scope.labels[-1]}" if is_personal else ""
    start, end = inspection.validity_of(words, datetime.now(services.config.zone))
    if end:
        marks = {rules.RULE_FOR: triage.NAME if way == "triage" else "replies"}
        fact = scope.remember(said, valid_from=start, valid_until=end, metadata=marks)
        return Heard(f"A rule for {purpose} ({fact.id}), which ends before {end:%a %Y-%m-%d}.")
    if way == "triage" or is_personal:
        scope.instructions(triage.NAME if way == "triage" else "tone").learn(said, background=True)
    else:
        user.feedback(said, background=True)
    return Heard(f"A rule for {purpose}, from the next `mail run` on.", said)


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
    return Heard(f"A fact that anyone may be told ({fact.id}){', with its question' * is_bare}.")


def hear_sent(services: Services, email: Email, source: Source, at: datetime) -> None:
    """Keep the owner's coming absences as limits, and what they say of themselves for triage."""
    at = at.astimezone(services.config.zone)
    for one in _sentences(email.text[:2_000])[:_MAX_SENT_SENTENCES]:
        if remarks.chances(one)["away"] >= _CERTAIN:
            bounds = _bounds(one, at) or {}
            if (bounds.get("valid_until") or at) > datetime.now(at.tzinfo):
                _keep_limit(services, one, bounds, at=at, by="mail")
        # Within its letter, the reader would take a sentence for pasted text.
        elif _FIRST_PERSON.search(one) and inspection.is_lasting(services.user, one):
            services.sent.scope.remember(one, at=at, sources=[source], by="model:mail")
