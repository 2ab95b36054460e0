"""A person's edit or rejection of a tool call, as an episode and as feedback."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from afterword.agent.recording import LEFT_OUT
from afterword.base import validation
from afterword.core import ScopeHandle
from afterword.errors import InvalidInputError
from afterword.kinds.episodes import recording
from afterword.kinds.instructions import edits, feedback
from afterword.operations.learning import policy
from afterword.prompt.options import CORRECTIONS
from afterword.records import Source
from afterword.storage.addresses import is_within
from afterword.storage.tables import episodes, markers, threads, withheld
from afterword.storage.transaction import Transaction

_REQUEST_CHARACTERS = 2_000


@dataclass(frozen=True, slots=True)
class Correction:
    call: Mapping[str, Any]
    # What ran in its place; None if it was rejected.
    edited: Mapping[str, Any] | None
    reason: str | None

    @classmethod
    def checked(cls, call: Any, edited: Any, reason: str | None) -> "Correction":
        for one in (call, edited or call):
            is_named = isinstance(one, Mapping) and one.get("name")
            if not (is_named and isinstance(one.get("args"), Mapping)):
                raise InvalidInputError("A tool call must be a dict with 'name' and 'args'.")
        return cls(call, edited, reason and validation.text(reason, "`reason`"))


def _shown(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _spelled(call: Mapping[str, Any]) -> str:
    return f"{call['name']}({_shown(call['args'])})"


def _changed(call: Mapping[str, Any], edited: Mapping[str, Any]) -> list[str]:
    """Name the arguments that an edit changed. One that is left out counts as null."""
    before, after = call["args"], edited["args"]
    return [key for key in {**before, **after} if before.get(key) != after.get(key)]


def _as_feedback(correction: Correction) -> str:
    call, edited, most = correction.call, correction.edited, edits.MAX_RULE_CHARACTERS
    if correction.reason:
        return f"When using {call['name']}: {correction.reason}"[:most]
    if edited is None:
        return f"I rejected this call: {_spelled(call)}"[:most]
    if edited["name"] != call["name"]:
        return f"I used {edited['name']} in place of {call['name']}."[:most]
    before, after, keys = call["args"], edited["args"], _changed(call, edited)
    each = most // (3 * len(keys))
    changes = (
        f"{key} from {_shown(before.get(key))[:each]} to {_shown(after.get(key))[:each]}"
        for key in keys
    )
    return f"In a call to {call['name']}, I changed {'; '.join(changes)}"[:most]


def keep(
    transaction: Transaction,
    scope: ScopeHandle,
    thread: str,
    asked: str,
    serials: Sequence[int],
    correction: Correction,
) -> None:
    """Store a correction as an episode, and queue it as feedback. A repeat changes nothing.

    `asked` is the user's request, and `serials` are those of the exchange from there on.
    """
    call, edited, core = correction.call, correction.edited, scope.core
    if edited is not None and edited["name"] == call["name"] and not _changed(call, edited):
        return
    hidden = withheld.stretches(transaction)
    if LEFT_OUT in serials or any(is_within(one, hidden) for one in serials):
        return
    about = sorted(serial for serial in serials if serial)
    identity = _shown(
        [thread, about[:1], call.get("id"), edited is None, edited and edited["name"]]
    )
    id = hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:16]
    if episodes.by_id(transaction, id) or markers.present(transaction, [markers.marker(id)]):
        return
    asked = asked[:_REQUEST_CHARACTERS]
    fields = {
        "input": f"{asked}\nProposed: {_spelled(call)[:_REQUEST_CHARACTERS]}".strip(),
        "output": _spelled(edited) if edited else "Do not make this call.",
        "outcome": f"The user {'edited' if edited else 'rejected'} the call.",
        "feedback": correction.reason,
    }
    case = recording.checked(CORRECTIONS, fields, None, {"tool": call["name"]}, id)
    cited = [Source(thread=thread, id=row.id) for row in threads.by_serials(transaction, about)]
    recording.add(transaction, replace(core.storable(case), sources=tuple(cited)))
    # With no model to draw a rule from it, a bare change would become a rule word for word.
    review = policy.effective(transaction).review or not (core.model or correction.reason)
    given = feedback.Feedback(
        text=_as_feedback(correction),
        part=None,
        thread=None,
        review=review,
        by="user",
        defaults=core.instructions,
        also=scope.also,
        verbatim=bool(correction.reason) or core.model is None,
        about=about[:1] + about[-1:],
    )
    feedback.enqueue(core, transaction, given)
    core.wake()
