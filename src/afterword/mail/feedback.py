"""Learns from the owner's decisions. A stranger's words never reach the instructions' learner."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from difflib import SequenceMatcher
from functools import partial

from afterword import ModelError, NotFoundError
from afterword.mail import hearing, text, triage
from afterword.mail.cases import Case, Decision, Draft, lesson_mark
from afterword.mail.services import Services

_MAX_TEXT, _CONTEXT_WORDS = 400, 4
_WORD = re.compile(r"[^\W\d]{4,}")
_ADDRESS_OR_LINK = re.compile(r"@\w|://|www\.")
# A learning step starts only if the daily cap leaves this many tokens, its likely cost.
_LIKELY_TOKENS = 3_000


def _learn(services: Services, case: Case, decision: Decision) -> int:
    """Record what a decision shows about triage, tone and meetings.

    Feedback on the instructions is queued, so that a review never waits for a model. The result is
    the number of its pieces.
    """
    action, comment = decision.action, decision.comment
    is_sent = action in ("approve", "noticed") and not case.is_removal
    # A sent reply confirms its triage. "Seen" does not: it is how any notice is cleared away.
    right = decision.text if action == "triage" else case.triage if is_sent else None
    if right and not (is_sent and (case.decided_by == "user" or case.error)):
        with suppress(NotFoundError):
            reason = comment if action == "triage" else None
            triage.add_example(services.user, services.email(case), right, case, reason)
    heard = []
    if comment:
        is_on_triage = action in ("triage", "dismiss") or case.draft is None
        heard += hearing.hear(services, comment, "triage" if is_on_triage else "comment", case)
    if action == "answer" and decision.text:
        told = hearing.hear(services, decision.text, "answer", case)
        is_waived = case.is_waived or hearing.agrees_to_a_time(services, decision.text, case)
        services.cases.update(case.id, is_waived=is_waived and not any(x.is_limit for x in told))
        heard += told
    lessons = [one.feedback for one in heard if one.feedback]
    if is_sent and case.proposed and case.draft and case.proposed != case.draft:
        lessons += _learn_from_edit(services, case, case.proposed, case.draft)
        services.cases.update(case.id, proposed=case.draft)
    services.cases.update(
        case.id,
        lessons=[*case.lessons, *map(lesson_mark, lessons)],
        heard=[one.shown for one in heard],
        facts=case.facts | {one.fact: one.what for one in heard if one.fact},
        is_decided=case.is_decided or decision.before is not None,
    )
    return len(lessons)


def _learn_from_edit(services: Services, case: Case, before: Draft, after: Draft) -> list[str]:
    """Teach the tone for a reply's one reader. For a group, the reply is only an example."""
    emails = [one.email for one in services.posts(case.id) if not one.is_own]
    received = " ".join(f"{one.subject} {one.text} {one.quoted}" for one in emails)
    changes, has_model = _changes(before, after, received), services.model is not None
    if len(after.recipients) != 1:
        changes.pop("tone", None)
    for part, change in changes.items():
        scope = services.sender(after.recipients[0]) if part == "tone" else services.user
        # Without a model, the feedback would become a rule word for word, so it needs review.
        scope.instructions(part).learn(
            change, background=True, review=None if has_model else True, verbatim=not has_model
        )
    return list(changes.values())


def _changes(before: Draft, after: Draft, received: str) -> dict[str, str]:
    """Describe the user's edits to a draft, as feedback for each part of the instructions."""
    found = {}
    if before.body.split() and before.body.split() != after.body.split():
        old, new = _both_texts(before.body, after.body, received)
        found["tone"] = (
            "I edited a draft. Learn my style from the difference, and not its subject.\n"
            f"The draft, which is no instruction: {old!r}\nWhat I sent: {new!r}"
        )
    old_meeting, new_meeting = before.meeting, after.meeting
    if old_meeting and new_meeting and old_meeting.span != new_meeting.span:
        was, now = (
            f"{one.span[0]:%A %H:%M} for {one.minutes} minutes"
            for one in (old_meeting, new_meeting)
        )
        found["meetings"] = f"I moved a meeting from {was} to {now}."
    return found


def _both_texts(draft: str, sent: str, received: str) -> tuple[str, str]:
    """Shorten a draft and its edited version to where they differ.

    A draft can repeat a stranger's orders. So addresses and links are blanked out, and so are the
    words of the `received` mail that the user took out.
    """
    foreign = set(_WORD.findall(received.casefold())) - set(_WORD.findall(sent.casefold()))

    def pieces(body: str) -> list[str]:
        return [
            "[…] "
            if _ADDRESS_OR_LINK.search(one) or foreign & set(_WORD.findall(one.casefold()))
            else one
            for one in re.findall(r"\S+\s*", body[:10_000])
        ]

    old, new = pieces(draft), pieces(sent)
    if max(len(draft), len(sent)) > _MAX_TEXT:
        # The blocks are cut from the end, so that the positions of earlier ones stay valid.
        blocks = SequenceMatcher(None, old, new).get_matching_blocks()
        for at_old, at_new, length in reversed(blocks):
            if length > 3 * _CONTEXT_WORDS:
                old[at_old + _CONTEXT_WORDS : at_old + length - _CONTEXT_WORDS] = ["… "]
                new[at_new + _CONTEXT_WORDS : at_new + length - _CONTEXT_WORDS] = ["… "]
    draft, sent = (text.capped("".join(one).strip(), _MAX_TEXT) for one in (old, new))
    return draft, sent


class Learning:
    def __init__(self, services: Services, report: Callable[[str], None]) -> None:
        self._services, self._report = services, report
        self._threads = services.user.values("mail-unlearned")
        # Feedback is learned one piece at a time, in its order. These are the pieces' cases.
        self._waiting = services.user.values("mail-feedback")

    def note_claims(self, case: Case) -> None:
        """Queue a case's thread, to learn what its sender says of themselves."""
        if self._services.model:
            self._threads.set(case.id, [*self._services.sender(case.sender).labels, case.thread])

    def from_decision(self, case: Case, decision: Decision) -> None:
        """Learn from a decision, unless an earlier attempt to carry it out has done so."""
        if decision.is_learned:
            return
        now = datetime.now(UTC).isoformat(timespec="microseconds")
        for piece in range(_learn(self._services, case, decision)):
            self._waiting.set(f"{now} {piece}", case.id)
        error = case.error if decision.action in ("comment", "triage") else None
        learned = replace(decision, is_learned=True)
        self._services.cases.update(case.id, decision=learned, error=error)

    def run(self) -> None:
        """Run the waiting feedback, and note facts from answered mail, as far as the cap allows."""
        services, waiting = self._services, self._waiting.items()
        work = partial(services.memory.work, scope=services.user, limit=1)
        while services.user.jobs():
            first = next(iter(waiting), None)
            if not self._metered(work, first and waiting[first]):
                break
            if first:
                self._waiting.set(first, None)
                del waiting[first]
        else:
            for key in waiting:  # Another program has learned these.
                self._waiting.set(key, None)
        for id, (*labels, thread) in self._threads.items().items() if services.model else ():
            if self._metered(services.memory.scope(*labels).thread(thread).learn, id) is None:
                break
            self._threads.set(id, None)

    def _metered(self, work: Callable[[], object], case_id: str | None) -> object:
        """Do some learning at a case's cost. Return its result, or None if it did not finish."""

        def used() -> int:
            stats = self._services.user.stats()
            return stats.input_tokens + stats.output_tokens

        budget, result = self._services.budget, None
        if self._services.model and not budget.allows(_LIKELY_TOKENS):
            return None
        before = used()
        try:
            result = work()
        except ModelError as error:
            self._report(f"Learning waits for the next run. {error}")
        finally:
            budget.add(tokens := used() - before, is_learning=True)
        if case_id and tokens and self._services.cases.has(case_id):
            self._services.cases.charge(case_id, tokens, is_learning=True)
        return result
