"""Prints the email assistant's cases, whose text comes from strangers or from a model."""

from typing import TYPE_CHECKING, Any

from afterword.base.serialization import json_text, to_jsonable
from afterword.cli import output

if TYPE_CHECKING:
    from afterword.mail.cases import Case
    from afterword.mail.digest import Digest

_SHORT_LIST = 10


def record(case: "Case") -> dict[str, Any]:
    fields = ("id", "sender", "subject", "received", "status", "triage", "reason", "decided_by")
    fields_of_a_reply = ("tokens", "question", "draft", "warnings", "error")
    further = ("sent", "is_urgent", "learning_tokens", "earlier_edit", "replaced_by", "heard")
    names = (*fields, *fields_of_a_reply, *further)
    return {name: to_jsonable(getattr(case, name)) for name in names}


def json_line(value: object) -> None:
    output.use_utf8()
    print(json_text(value), flush=True)


def _indented(text: str) -> str:
    """Prefix each line, so that an email's text cannot pass for the command's own output."""
    return "\n".join(f"  | {line}" for line in text.splitlines())


def line(case: "Case") -> None:
    urgent = " (urgent)" if case.is_urgent and case.is_open else ""
    output.say(f"{case.id}  {case.status:<10} {case.sender or '?'}: {case.subject}{urgent}")
    if case.reason:
        cost = f" ({case.decided_by}, {output.counted(case.tokens, 'token')})"
        output.say(f"{'':14}{case.reason}{cost if case.decided_by else ''}")
    if case.error:
        output.say(f"{'':14}Problem: {' '.join(case.error.split())}")


def details(case: "Case", text: str | None = None) -> None:
    line(case)
    for one in case.heard:
        output.say(f"Kept: {one}")
    if text:
        output.say(_indented(text))
    if case.earlier_edit and case.status in ("waiting", "notified"):
        output.say(f"Your edit before this message came:\n{_indented(case.earlier_edit.body)}")
    if case.status not in ("waiting", "uncertain") or (draft := case.draft) is None:
        return
    if case.question:
        output.say(f"Question: {case.question}")
    if draft.to:
        copies = f", Cc {', '.join(draft.cc)}" if draft.cc else ""
        output.say(f"Reply to {', '.join(draft.to)}{copies}:\n{_indented(draft.body or '(empty)')}")
    if draft.meeting:
        output.say(draft.meeting.summary)
    for warning in case.warnings:
        output.say(f"Note: {' '.join(warning.split())}")


def _brief(case: "Case") -> str:
    marks = ["urgent"] * case.is_urgent + ["asks you"] * bool(case.question)
    marks += ["has a problem"] * bool(case.error and not case.is_deferred)
    end = f" ({', '.join(marks)})" if marks else ""
    return f"{case.id}  {case.status:<10} {case.sender or '?'}: {case.subject[:80]}{end}"


def digest(found: "Digest", everything: bool) -> None:
    awaiting = [
        f"{one.sent:%a %Y-%m-%d}  {', '.join(one.to[:3])}: {one.subject[:80]}"
        for one in found.awaiting
    ]
    sections = {
        "Needs your attention": list(map(_brief, found.attention)),
        "Awaiting an answer": awaiting,
        "Ignored": list(map(_brief, found.ignored)) if everything else [],
        "Learned": [" ".join(one.split()) for one in found.learned],
    }
    if not found.attention:
        output.say("Nothing needs your attention.\n")
    for heading, lines in sections.items():
        shown = lines if everything else lines[:_SHORT_LIST]
        more = [f"and {len(lines) - len(shown):,} more, which --all lists"] * (shown != lines)
        if lines:
            output.say("\n  ".join([f"{heading}:", *shown, *more]) + "\n")
    counts = ", ".join(f"{count:,} {status}" for status, count in sorted(found.counts.items()))
    unsorted = f" The model has yet to sort {found.unsorted:,}." if found.unsorted else ""
    output.say(
        f"Messages: {counts or 'none'}.{unsorted}\n"
        f"Tokens today: {found.tokens_today:,} of {found.daily_tokens:,}, "
        f"{found.learning_tokens_today:,} of them for learning."
    )
