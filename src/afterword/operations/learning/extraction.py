"""Turns messages into candidate facts, and sets aside those that the messages do not support."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from afterword.base.language import passages
from afterword.base.language.dates import find_phrases
from afterword.errors import ModelError
from afterword.kinds.facts.refusals import Refusal
from afterword.kinds.facts.validity import validity
from afterword.operations.learning import prompts, provenance
from afterword.operations.learning.provenance import Said, UnsupportedError, gist, stands_in
from afterword.recall.packing import without_entries

# About what a small local model can read beside the instructions.
CALL_CHARACTERS = 3_000
_CONTEXT_CHARACTERS = 400
MAX_FACT_CHARACTERS = 500


@dataclass(frozen=True, slots=True)
class Candidate:
    """A fact that passed the checks. `message` is the serial of the message it quotes."""

    text: str
    quote: str
    message: int
    at: datetime
    sources: dict[int, str | None]
    valid_from: datetime | None
    valid_until: datetime | None
    # The serials of the first and last message that the model read.
    read: tuple[int, int]
    # Whether it stays close to the speaker's words, so that checks on its text speak for them too.
    is_literal: bool
    # Only a field of a typed profile has these.
    key: str | None = None
    metadata: str | None = None

    def refused(self, reason: str) -> Refusal:
        return Refusal(
            text=self.text,
            quote=self.quote,
            reason=reason,
            message=self.message,
            first_read=self.read[0],
            last_read=self.read[1],
        )


def windows(batch: Sequence[Said]) -> Iterator[list[Said]]:
    """Yield the messages for each call to the model. A long message is spread over several."""
    window: list[Said] = []
    size = 0
    for said in batch:
        text = without_entries(said.text)
        parts = [text[start:stop] for start, stop in passages.split(text)]
        if not said.is_source:
            parts = [text[-_CONTEXT_CHARACTERS:]] if parts else []
        for part in parts:
            if size + len(part) > CALL_CHARACTERS:
                yield from [window] if any(one.is_source for one in window) else []
                window, size = [], 0
            size += len(part)
            if window and window[-1].serial == said.serial:
                part = f"{window.pop().text} {part}"
            window.append(replace(said, text=" ".join(part.split())))
    while window and not window[-1].is_source:
        window.pop()
    if window:
        yield window


def transcript(window: Sequence[Said]) -> str:
    return "\n".join(
        f"{'' if one.is_source else '(context) '}{one.speaker}: {one.text}" for one in window
    )


def sift(
    proposals: object,
    window: Sequence[Said],
    check: Callable[[dict[str, Any]], Candidate],
    refused: list[Refusal],
) -> list[Candidate]:
    """Return the proposals that pass `check`, in the order said. The rest join `refused`."""
    if not isinstance(proposals, list):
        raise ModelError("The model's answer has no list of facts.")
    passed = []
    for proposal in proposals:
        try:
            if not isinstance(proposal, dict):
                raise UnsupportedError("It is not in the form that was asked for.")
            passed.append(check(proposal))
        except UnsupportedError as error:
            refused.append(_refusal(proposal, str(error), window))
    return sorted(passed, key=lambda one: one.message)


def _refusal(proposal: object, reason: str, window: Sequence[Said]) -> Refusal:
    def as_text(value: object) -> str:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    parts = proposal if isinstance(proposal, dict) else {}
    quote = parts["quote"] if isinstance(parts.get("quote"), str) else ""
    text = as_text(parts.get("fact", proposal))
    if "field" in parts:
        text = f"{as_text(parts['field'])}: {as_text(parts.get('value'))}"
    quoted = [one for one in window if stands_in(quote, one.text)] or window
    return Refusal(
        text=text,
        quote=quote or None,
        reason=reason,
        message=quoted[-1].serial,
        first_read=window[0].serial,
        last_read=window[-1].serial,
    )


def text_of(proposal: dict[str, Any], name: str) -> str:
    """Return one of a proposal's texts on a single line, or raise `UnsupportedError`."""
    value = proposal.get(name)
    if not isinstance(value, str) or not any(map(str.isalnum, value)):
        raise UnsupportedError(f"It has no {name}.")
    return " ".join(value.split())


def fact(
    proposal: dict[str, Any], window: Sequence[Said], meant: Callable[[int, str], None]
) -> Candidate:
    """Check a proposed fact. Raises `UnsupportedError` with the reason if it fails."""
    text = text_of(proposal, "fact")
    said, quote = provenance.locate(text_of(proposal, "quote"), text, window)
    heard = gist(transcript(window))
    if any(gist(text) == gist(one) and not gist(one) & heard for one in prompts.EXAMPLE_FACTS):
        raise UnsupportedError("It is copied from an example in the model's instructions.")
    provenance.check_wording(text, quote, said, window)
    meant(said.serial, quote)
    return candidate(text, text, quote, said, window)


def candidate(text: str, claim: str, quote: str, said: Said, window: Sequence[Said]) -> Candidate:
    """Cite and date a fact. `claim` is the part of its text that the model wrote."""
    if len(text) > MAX_FACT_CHARACTERS:
        raise UnsupportedError(f"It is longer than {MAX_FACT_CHARACTERS} characters.")
    lenders = provenance.lenders(claim, said, window)
    provenance.check_numbers(claim, quote, [said, *lenders])
    sources = {**dict.fromkeys(one.serial for one in lenders), said.serial: quote}
    read = window[0].serial, window[-1].serial
    is_literal = provenance.is_literal(claim, [said, *lenders])
    bounds = _bounds(text, quote, said)
    return Candidate(text, quote, said.serial, said.at, sources, *bounds, read, is_literal)


def _bounds(text: str, quote: str, said: Said) -> tuple[datetime | None, datetime | None]:
    """Return when a fact starts and stops holding, going only by time words that were said."""

    def phrases(of: str) -> list[str]:
        return [of[slice(*one.span)] for one in find_phrases(of, said.at, future=True)]

    if (own := phrases(text)) and all(stands_in(phrase, said.text) for phrase in own):
        return validity(text, said.at)
    # "I'm taking my dog to the vet tomorrow" dates the visit, not the having of a dog.
    dated = gist(quote) - gist(" ".join(phrases(quote)))
    is_dated = len(dated & gist(text)) >= 0.75 * len(dated)
    return validity(quote, said.at) if is_dated else (None, None)
