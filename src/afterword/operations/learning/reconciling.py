"""Sets each candidate beside the nearest facts, and decides what to do with it."""

import secrets
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain, zip_longest
from typing import Literal

from afterword.base.language.claims import Comparer, content, is_another_allergy
from afterword.core import ScopeHandle
from afterword.kinds.facts import versions
from afterword.kinds.facts.refusals import Refusal
from afterword.models.chat import ChatModel, Meter
from afterword.operations.learning import profile_fields, prompts
from afterword.operations.learning.extraction import Candidate
from afterword.recall.request import Request
from afterword.storage.tables import facts

_NEAREST = 5
# "Link" is a replacement that the checks could not confirm.
Action = Literal["add", "confirm", "replace", "link"]


@dataclass(frozen=True, slots=True)
class Known:
    id: str
    text: str
    valid_from: datetime | None
    valid_until: datetime | None


@dataclass(frozen=True, slots=True)
class Decision:
    candidate: Candidate
    action: Action = "add"
    target: Known | None = None
    # The id that a new fact will get, so that a later candidate of the batch can replace it.
    id: str = field(default_factory=lambda: secrets.token_hex(8))


@dataclass(frozen=True, slots=True)
class Reconciler:
    """Collects a batch's decisions. With `trust`, every replacement is taken as confirmed."""

    scope: ScopeHandle
    model: ChatModel
    meter: Meter
    comparer: Comparer
    trust: bool
    refused: list[Refusal]
    decisions: list[Decision] = field(default_factory=list)

    def consider(self, candidate: Candidate) -> None:
        if any(one.candidate == candidate for one in self.decisions):
            return
        nearest = self._nearest(candidate)
        is_repeat = any(same_words(known.text, candidate.text) for known in nearest)
        is_clear = is_repeat or not nearest
        self.decisions.append(Decision(candidate) if is_clear else self._ask(candidate, nearest))

    def _ask(self, new: Candidate, nearest: list[Known]) -> Decision:
        turns, schema = prompts.comparison([one.text for one in nearest], new.text, new.at)
        answer = self.model.ask(turns, schema, self.meter)
        action, id = answer.get("action"), answer.get("id")
        offered = prompts.offered_ids(len(nearest))
        if action == "add":
            return Decision(new)
        if action not in ("confirm", "replace") or id not in offered:
            reason = "It was added, but the model's comparison named no offered action and fact."
            self.refused.append(new.refused(reason))
            return Decision(new)
        known = nearest[offered.index(id)]
        if action == "confirm":
            return Decision(new, "confirm", known) if self._repeats(known, new) else Decision(new)
        if not self.trust and is_another_allergy(known.text, new.text, new.quote):
            # Even a link would tell later prompts that the first allergy may have passed.
            self.refused.append(new.refused("It was added, but one allergy does not end another."))
            return Decision(new)
        is_confirmed = new.is_literal and self.comparer.may_replace(known.text, new.text, new.quote)
        return Decision(new, "replace" if is_confirmed or self.trust else "link", known)

    def _repeats(self, known: Known, new: Candidate) -> bool:
        same_time = (known.valid_from, known.valid_until) == (new.valid_from, new.valid_until)
        return same_time and self.comparer.may_confirm(known.text, new.text)

    def _nearest(self, new: Candidate) -> list[Known]:
        # This batch's own facts are not stored yet, so they are ranked here by their words.
        fresh = [
            Known(one.id, one.candidate.text, one.candidate.valid_from, one.candidate.valid_until)
            for one in reversed(self.decisions)
            if one.action != "confirm"
        ]
        fresh.sort(key=lambda one: -len(content(one.text) & content(new.text)))
        related = [
            one
            for one in fresh
            if same_words(one.text, new.text)
            or self._repeats(one, new)
            or self.comparer.may_replace(one.text, new.text, new.quote)
        ]
        others = chain.from_iterable(zip_longest(self._stored(new), fresh))
        replaced = {
            one.target.id for one in self.decisions if one.target and one.action == "replace"
        }
        ranked = dict.fromkeys(filter(None, (*related, *others)))
        return [one for one in ranked if one.id not in replaced][:_NEAREST]

    def _stored(self, new: Candidate) -> list[Known]:
        request = Request(
            question=new.text, limit=3 * _NEAREST, kinds=("fact",), floor=False, at=new.at
        )
        found = [hit for hit in self.scope.recall(request) if hit.status in ("current", "upcoming")]
        # A sentence that replaced a typed profile's field would leave the field with no value.
        with self.scope.reading() as transaction:
            fields = {
                row.id
                for source in transaction.visible()
                for row in facts.in_groups(source, "id", [hit.id for hit in found])
                if (row.key or "").startswith(profile_fields.KEY_PREFIX)
            }
        return [
            Known(hit.id, hit.text, hit.valid_from, hit.valid_until)
            for hit in found
            if hit.id not in fields
        ]


def same_words(first: str, second: str) -> bool:
    return versions.digest(first) == versions.digest(second)
