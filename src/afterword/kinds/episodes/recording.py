"""Adding episodes and reading them back."""

import hashlib
import json
import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, tzinfo
from typing import Any

from afterword.base import masking, paths, validation
from afterword.errors import InvalidInputError, NotFoundError
from afterword.recall.indexing import Document, index
from afterword.records import Episode, Source, as_text
from afterword.storage.addresses import arrival
from afterword.storage.rows import EpisodeRow
from afterword.storage.tables import episodes, threads
from afterword.storage.transaction import Transaction

# An episode, with the scope that holds it.
Found = tuple[Transaction, EpisodeRow]

NOTES = ("reasoning", "outcome", "feedback")
# The sets that an agent's runs make. They hold a user's values, so no other scope reads them.
RUNS, REMEDIES = "afterword.runs", "afterword.remedies"
# The outcome that marks an episode as a correction, and not as one more attempt.
CORRECTED = "corrected"


@dataclass(frozen=True, slots=True)
class NewEpisode:
    """A checked episode. `body` is JSON: the input, the output and any notes."""

    name: str
    body: str
    at: datetime | None
    metadata: str | None
    id: str
    stored_at: datetime | None = None
    retired: bool = False
    sources: tuple[Source, ...] = ()
    team: str | None = None

    @property
    def characters(self) -> int:
        return len(self.body)

    def masked(self) -> "NewEpisode":
        metadata = self.metadata and masking.masked_stored(self.metadata)
        return replace(self, body=masking.masked_stored(self.body), metadata=metadata)


def input_text(value: object) -> str:
    loaded = json.loads(validation.to_json(value, "The input", validation.MAX_TEXT_CHARACTERS))
    return validation.text(None if loaded is None else as_text(loaded), "The input")


def digest(value: object) -> bytes:
    spelled = " ".join(value.casefold().split()) if isinstance(value, str) else value
    return hashlib.sha256(json.dumps(spelled, sort_keys=True).encode()).digest()[:16]


def checked(
    name: str, fields: dict[str, Any], at: object, metadata: object, id: object = None
) -> NewEpisode:
    input_text(fields.get("input"))
    if fields.get("output") is None:
        raise InvalidInputError("An episode needs an output.")
    notes = {
        note: validation.text(fields[note], f"`{note}`")
        for note in NOTES
        if fields.get(note) is not None
    }
    body = {"input": fields["input"], "output": fields["output"], **notes}
    return NewEpisode(
        validation.name(name, "The name of a set of episodes"),
        validation.to_json(body, "The episode", validation.MAX_MESSAGE_CHARACTERS),
        None if at is None else validation.moment(at, "`at`"),
        validation.metadata(metadata),
        secrets.token_hex(8) if id is None else validation.name(id, "An id"),
    )


def add(transaction: Transaction, new: NewEpisode) -> None:
    cited = sorted(threads.cited(transaction, new.sources))
    row = {
        "serial": (serial := transaction.state.next_serial()),
        "id": new.id,
        "name": new.name,
        "digest": digest(json.loads(new.body)["input"]),
        "retired": new.retired,
        "at": (at := validation.moment_or_now(new.at, transaction.zone)),
        "stored_at": new.stored_at or datetime.now(UTC),
        "metadata": new.metadata,
        "sources": json.dumps(cited) if cited else None,
        "body": new.body,
        "team": new.team,
    }
    episodes.add(transaction, row)
    index(transaction, [document(serial, new.name, new.body, at)])


def document(serial: int, name: str, body: str, at: datetime) -> Document:
    return Document(serial, "episode", as_text(json.loads(body)["input"]), at, groups=(name,))


def holders(transaction: Transaction, name: str) -> list[Transaction]:
    """Return the scopes whose episodes of a set this one reads, nearest first."""
    sources = (one for one in transaction.visible() if one.state.episode_changes)
    return [one for one in sources if _is_shown(transaction, one, name)]


def names(transaction: Transaction) -> list[str]:
    found = ((one, name) for one in transaction.visible() for name in episodes.names(one))
    return sorted({name for one, name in found if _is_shown(transaction, one, name)})


def _is_shown(reader: Transaction, owner: Transaction, name: str) -> bool:
    return owner.key == reader.key or name not in (RUNS, REMEDIES)


def find_own(transaction: Transaction, id: str) -> EpisodeRow:
    for source in transaction.visible():
        if row := episodes.by_id(source, id):
            if source.key == transaction.key:
                return row
            raise InvalidInputError(
                f"The episode {id!r} is inherited from {paths.describe(source.key.labels)}, "
                "and only that scope can change it. To override it, add one with the same input."
            )
    raise NotFoundError(
        f"No episode has the id {id!r} in {paths.describe(transaction.key.labels)}."
    )


def latest_per_input(found: Iterable[Found]) -> dict[bytes, Found]:
    """Pick one episode for each input: the latest one of the nearest scope that has any.

    `found` must list the nearest scope's episodes first. Retired episodes are left out.
    """
    best: dict[bytes, Found] = {}
    for source, row in found:
        owner, rival = best.get(row.digest, (source, row))
        if (
            not row.retired
            and owner.key == source.key
            and (row.at, arrival(row.serial)) >= (rival.at, arrival(rival.serial))
        ):
            best[row.digest] = (source, row)
    return best


def earlier_attempts(source: Transaction, row: EpisodeRow) -> Iterator[EpisodeRow]:
    """Yield the other outputs that were tried on an episode's input, each with its last outcome."""
    same = episodes.with_inputs(source, row.name, [row.digest])
    outputs = []
    for one in sorted(same, key=lambda one: (one.at, arrival(one.serial)), reverse=True):
        body = json.loads(one.body)
        if "outcome" not in body:
            return
        if body["output"] not in outputs and one != row:
            yield one
        if body["outcome"] == CORRECTED:
            return
        outputs.append(body["output"])


def to_episode(source: Transaction, row: EpisodeRow, zone: tzinfo) -> Episode:
    body = json.loads(row.body)
    return Episode(
        id=row.id,
        scope=source.key.labels,
        input=body["input"],
        output=body["output"],
        reasoning=body.get("reasoning"),
        outcome=body.get("outcome"),
        feedback=body.get("feedback"),
        at=row.at.astimezone(zone),
        retired=row.retired,
        metadata=validation.loaded_metadata(row.metadata),
    )
