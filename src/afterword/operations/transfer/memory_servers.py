"""What other memory stores write: mem0's rows, and the graph of MCP's reference memory server."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from afterword.base import paths, validation
from afterword.base.paths import Labels
from afterword.errors import InvalidInputError
from afterword.kinds.facts.remembering import NewFact
from afterword.kinds.kind import Parsed
from afterword.operations.transfer import generic_records
from afterword.operations.transfer.fields import Unread, known_keys, plain
from afterword.operations.transfer.parsed import FollowedFact, Placed, Skipped, is_unique_id
from afterword.operations.transfer.times import TimeReader

_OWNERS = {"userid": "", "agentid": "agent:", "runid": "run:", "appid": "app:"}
_SIGNS = {"userid", "agentid", "runid", "hash", "expirationdate"}
_UNKEPT = {"id", "hash", "score", "event", "updatedat", "expirationdate", "structuredattributes"}


def _filled(record: dict[str, Any]) -> dict[str, Any]:
    return {plain(key): value for key, value in record.items() if value not in (None, "")}


def is_mem0_row(record: dict[str, Any]) -> bool:
    names = set(map(plain, record))
    has_other_text = record.get(known_keys(record).get("content", ""))
    return "memory" in names and not names.isdisjoint(_SIGNS) and not has_other_text


def mem0_rows(record: dict[str, Any]) -> list[Any] | None:
    """Return the rows of what `get_all` or `search` gave, or None if this is something else."""
    rows = record.get("results", record.get("memories"))
    if not isinstance(rows, list):
        return None
    return rows if known_keys(record).keys().isdisjoint(("content", "fact", "messages")) else None


def mem0_listing(record: dict[str, Any], target: Labels, times: TimeReader) -> Iterator[Parsed]:
    for place, row in enumerate(mem0_rows(record) or (), 1):
        try:
            if not isinstance(row, dict):
                raise InvalidInputError("expected an object with text in 'memory'.")
            yield mem0_row(row, target, times)
        except InvalidInputError as error:
            raise InvalidInputError(f"result {place}: {error}") from None
    if isinstance(relations := record.get("relations"), list) and relations:
        yield Skipped("relations of mem0's graph", len(relations))


def mem0_row(row: dict[str, Any], target: Labels, times: TimeReader) -> Parsed:
    given = _filled(row)
    if given.get("event") == "DELETE":
        return Skipped("memories that mem0 deleted")
    keys = known_keys(row)
    if "fact" not in keys or row.get(keys.get("content", "")):
        raise InvalidInputError("it has no text in 'memory'.")
    rest = {key: value for key, value in row.items() if plain(key) not in _UNKEPT and value != []}
    if "updatedat" in given:
        rest = {key: value for key, value in rest.items() if plain(key) != "createdat"}
        rest["at"] = given["updatedat"]
    fact = generic_records.single(rest, "", times, Unread(), is_row=False)
    assert isinstance(fact, NewFact)
    # mem0 never reads an end from a memory's words, so the import keeps all that hold there.
    fact = replace(fact, read_dates=False)
    if "expirationdate" in given:
        fact = replace(fact, valid_from=None, valid_until=_end(times.read(given["expirationdate"])))
    if is_unique_id(id := str(given.get("id"))):
        id = hashlib.sha256(ascii(["mem0", id]).encode()).hexdigest()[:16]
        return Placed(owners_scope(row, target), FollowedFact(replace(fact, id=id)))
    return Placed(owners_scope(row, target), fact)


def _end(expiry: datetime) -> datetime:
    """Return when a memory ends. mem0 keeps it through the whole of its last day, in UTC."""
    is_day = expiry.tzinfo is None and expiry.time() == datetime.min.time()
    return expiry.replace(tzinfo=UTC) + timedelta(days=1) if is_day else expiry


def user_of(row: dict[str, Any]) -> str | None:
    return None if (user := _filled(row).get("userid")) is None else str(user).strip() or None


def owners_scope(row: dict[str, Any], target: Labels) -> Labels:
    """Return the scope of a row's user. In the target itself, every user would inherit it."""
    given = _filled(row)
    for name, prefix in _OWNERS.items():
        if name in given and type(given[name]) not in (str, int):
            raise InvalidInputError(f"its owner must be text, not {validation.shown(given[name])}.")
        if owner := str(given.get(name, "")).strip():
            return paths.check_labels((*target, prefix + owner))
    return target


def is_graph(record: dict[str, Any]) -> bool:
    is_part = record.get("type") in ("entity", "relation") and "content" not in known_keys(record)
    return is_part or _is_whole_graph(record)


def _is_whole_graph(record: dict[str, Any]) -> bool:
    return isinstance(record.get("entities"), list) and isinstance(record.get("relations"), list)


def graph(record: dict[str, Any]) -> Iterator[NewFact]:
    """Make a fact of each observation and each relation."""
    if _is_whole_graph(record):
        for key, facts_of in (("entities", _entity), ("relations", _relation)):
            for one in record[key]:
                if not isinstance(one, dict):
                    raise InvalidInputError(f"Every entry of '{key}' must be an object.")
                yield from facts_of(one)
    else:
        yield from _relation(record) if record["type"] == "relation" else _entity(record)


def _entity(record: dict[str, Any]) -> Iterator[NewFact]:
    name, kind = validation.text(record.get("name"), "An entity's name"), record.get("entityType")
    subject = f"{name} ({validation.text(kind, 'Its entityType')})" if kind else name
    observations = record.get("observations") or []
    if not isinstance(observations, list) or not all(isinstance(one, str) for one in observations):
        raise InvalidInputError("'observations' must be a list of texts.")
    texts = [f"{subject}: {one.strip()}" for one in observations if one.strip()]
    yield from (_undated(text, name) for text in texts or [subject])


def _relation(record: dict[str, Any]) -> Iterator[NewFact]:
    subject, verb, other = (
        validation.text(record.get(key), f"A relation's '{key}'")
        for key in ("from", "relationType", "to")
    )
    yield _undated(f"{subject} {verb.replace('_', ' ')} {other}", subject)


def _undated(text: str, entity: str) -> NewFact:
    # The file does not say when "next week" was written.
    metadata = validation.metadata({"entity": entity})
    return NewFact(text=validation.text(text, "A fact"), metadata=metadata, read_dates=False)
