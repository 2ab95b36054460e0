"""The first step: what kind of message there is to answer, and what it is about."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from afterword.operations.context.turns import Turn
from afterword.prompt import wording
from afterword.prompt.limits import Use
from afterword.recall.encoding import Encoding


@dataclass(frozen=True, slots=True)
class Understanding:
    kind: Use
    # What to search for: the message, or for a follow-up the earlier ones that name its subject.
    subjects: tuple[str, ...]
    # The speakers whom it asks about, if its kind is "about another".
    people: tuple[str, ...] = ()


def understand(
    message: str, earlier: Sequence[Sequence[Turn]], speakers: Collection[str], encoding: Encoding
) -> Understanding:
    """Read a message, after the `earlier` exchanges of a thread in which these people speak."""
    raised = wording.inherited(message, earlier)
    # The last message that named something may have narrowed the subject. The first one's search
    # is made again too, so that what it found stays in the prompt.
    named = [one for one in (*raised[1:], message) if wording.names_a_subject(one)]
    chosen = dict.fromkeys([*named[-1:], *raised[:1]] or [message])
    if not (subjects := tuple(one for one in chosen if not wording.is_pleasantry(one))):
        return Understanding("small talk", ())
    if any(wording.is_about_the_user(one, encoding) for one in subjects):
        return Understanding("about the user", subjects)
    if all(people := [wording.speakers_looked_up(one, speakers) for one in subjects]):
        return Understanding(
            "about another", subjects, tuple(name for one in people for name in one)
        )
    is_past = all(map(wording.is_about_the_past, subjects))
    return Understanding("about the past" if is_past else "task", subjects)
