"""Masks the secrets in what was read from a file, before any of it is written."""

from dataclasses import replace
from typing import Any

from afterword.base import masking
from afterword.kinds.episodes.recording import NewEpisode
from afterword.kinds.facts import editing
from afterword.kinds.facts.exports import ParsedChange, ParsedFact
from afterword.kinds.facts.refusals import ParsedRefusal
from afterword.kinds.facts.remembering import NewFact
from afterword.kinds.instructions.exports import ParsedPart
from afterword.kinds.kind import Parsed
from afterword.kinds.threads.exports import ParsedMessage, ParsedThread
from afterword.operations.transfer.parsed import FollowedFact, ParsedNotes


def masked(parsed: Parsed) -> Parsed:
    match parsed:
        case ParsedMessage():
            earlier = tuple(one.masked() for one in parsed.earlier)
            return replace(parsed, message=parsed.message.masked(), earlier=earlier)
        case ParsedThread(title=str(title)):
            return replace(parsed, title=masking.masked(title))
        case NewFact() | NewEpisode():
            return parsed.masked()
        case FollowedFact():
            return FollowedFact(parsed.fact.masked())
        case ParsedFact():
            return replace(parsed, changes=tuple(map(_change, parsed.changes)))
        case ParsedRefusal(refused=refused):
            quote = refused.quote and masking.masked(refused.quote)
            refused = replace(refused, text=masking.masked(refused.text), quote=quote)
            return replace(parsed, refused=refused)
        case ParsedPart():
            return replace(
                parsed, versions=tuple((_version(row), read) for row, read in parsed.versions)
            )
        case ParsedNotes():
            pairs = parsed.sections.items()
            sections = {
                masking.masked(heading): one._replace(text=masking.masked(one.text))
                for heading, one in pairs
            }
            return replace(parsed, file=masking.masked(parsed.file), sections=sections)
    return parsed


def _version(row: dict[str, Any]) -> dict[str, Any]:
    rules = {key: masking.masked_stored(row[key]) for key in ("layer", "removed", "added")}
    return {**row, **rules, "cause": row["cause"] and masking.masked(row["cause"])}


def _change(change: ParsedChange) -> ParsedChange:
    fields = editing.masked(change.step.fields)
    sources = tuple(
        replace(one, quote=one.quote and masking.masked(one.quote)) for one in change.sources
    )
    return replace(change, step=replace(change.step, fields=fields), sources=sources)
