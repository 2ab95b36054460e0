"""Learns from the owner's decisions. A stranger's words never reach the instructions' learner."""

import re
from contextlib import suppress
from difflib import SequenceMatcher

from afterword import NotFoundError
from afterword.mail import hearing, text, triage
from afterword.mail.cases import Case, Decision, Draft, lesson_mark
from afterword.mail.services import Services

_MAX_FEEDBACK, _MAX_TEXT, _CONTEXT_WORDS = 1_000, 400, 4
_WORD = re.compile(r"[^\W\d]{4,}")
_ADDRESS_OR_LINK = re.compile(r"@\w|://|www\.")


def learn(services: Services, case: Case, decision: Decision) -> int:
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
        for at_old, at_new, length in reversed(
            SequenceMatcher(None, old, new).get_matching_blocks()
        ):
            if length > 3 * _CONTEXT_WORDS:
                old[at_old + _CONTEXT_WORDS : at_old + length - _CONTEXT_WORDS] = ["… "]
                new[at_new + _CONTEXT_WORDS : at_new + length - _CONTEXT_WORDS] = ["… "]
    return text.capped("".join(old).strip(), _MAX_TEXT), text.capped(
        "".join(new).strip(), _MAX_TEXT
    )
