"""Says what was decided about an email, and whether its reply went out."""

from dataclasses import dataclass
from typing import Literal

from afterword import Scope
from afterword.mail.cases import OVERTAKEN, Case

Tone = Literal["done", "ask", "problem", "plain"]
_NEXT_RUN = "at the assistant’s next run"
_STATUSES: dict[str, tuple[str, Tone, str]] = {
    "new": ("not sorted yet", "plain", f"It is sorted {_NEXT_RUN}."),
    "ignored": ("ignored", "plain", "It was sorted as mail to ignore."),
    "notified": ("to read", "ask", "It was sorted as mail that you should see."),
    "seen": ("seen", "plain", "It needs nothing more."),
    "waiting": ("needs your decision", "ask", "The draft waits for your decision."),
    "uncertain": ("perhaps sent", "problem", "It needs your decision."),
    "sent": ("sent", "done", "The reply was approved."),
    "drafted": ("saved as a draft, not sent", "ask", "You approved the reply."),
    "rejected": ("rejected", "plain", "You rejected the reply."),
    "unreadable": ("unreadable", "problem", "The assistant could not read it."),
    "failed": ("failed", "problem", "The assistant failed on it."),
    "superseded": ("overtaken", "plain", "A newer message takes its place."),
    "answered": ("answered by you", "done", "You answered it yourself."),
    "removed": ("taken out of the calendar", "done", "The meeting is out of your calendar."),
}


@dataclass(frozen=True, slots=True)
class State:
    label: str
    tone: Tone
    decision: str
    # Whether a reply went out, and where it is. It is None if there never was one.
    delivery: str | None


@dataclass(frozen=True, slots=True)
class Route:
    """Where approved replies go. `sends` is None until an assistant has said."""

    sends: bool | None = None
    drafts: str = "the assistant’s drafts folder"

    @classmethod
    def of(cls, scope: Scope) -> "Route":
        return cls(**scope.values("mail").get("route") or {})


def state(case: Case, route: Route) -> State:
    label, tone, decision = _STATUSES[case.status]
    if case.decision:
        tone, (label, decision) = "plain", _decided(case, route)
    elif case.status == "waiting" and case.question:
        label, decision = "has a question", "The assistant has a question for you."
    elif case.status == "waiting" and case.is_removal:
        decision = "A change to your calendar waits for your decision."
    elif case.status == "sent" and case.is_replied:
        decision = "You answered it from your mail program."
    if case.delivery == "sending" and case.status != "uncertain" and not case.lease:
        label, tone = f"{label}, but perhaps sent", "problem"
    return State(label, tone, decision, _delivery(case, route))


def _decided(case: Case, route: Route) -> tuple[str, str]:
    """Name a decision that is yet to be carried out, and say what will come of it."""
    assert case.decision is not None
    action, text = case.decision.action, case.decision.text
    fate = {
        True: "sent",
        False: f"not sent, but saved in {route.drafts}",
        None: "sent or saved as a draft",
    }
    if action in ("approve", "answer", "resend") and case.status in OVERTAKEN:
        return "overtaken", f"{case.reason} Your decision is not carried out."
    if action in ("approve", "answer", "reject") and case.decision.round != case.round:
        return "changed since", "It changed after you decided, so it comes back to you unsent."
    if action == "approve" and (case.is_removal or case.delivery):
        return "approved", f"Approved. Your calendar is changed {_NEXT_RUN}."
    if action == "dismiss" and case.status == "uncertain":
        return "confirmed as arrived", "You said that the reply arrived. It is not sent again."
    if (action, text, case.status) == ("triage", "respond", "rejected"):
        return "to be drafted again", f"A new draft is written {_NEXT_RUN}."
    if action == "triage":
        then = "A reply is drafted" if text == "respond" and not case.draft else "It is learned"
        drops = case.draft and text != "respond" and not case.delivery
        return f"re-sorted as {text}", (
            f"Re-sorted as “{text}”. {'The draft is dropped' if drops else then} {_NEXT_RUN}."
        )
    return {
        "approve": ("approved, not sent yet", f"Approved. It is {fate[route.sends]} {_NEXT_RUN}."),
        "resend": ("to be sent again", f"It is {fate[route.sends]} once more {_NEXT_RUN}."),
        "reject": ("rejected", "Rejected. The assistant will not send it."),
        "answer": ("to be drafted again", f"A new draft is written from your words {_NEXT_RUN}."),
        "retry": ("to be tried again", f"It is tried again {_NEXT_RUN}."),
        "dismiss": ("marked as seen", "Marked as seen."),
        "comment": ("commented on", f"Your comment is learned {_NEXT_RUN}."),
        "noticed": ("answered by you", "Your reply was found in your Sent folder."),
    }[action]


def _delivery(case: Case, route: Route) -> str | None:
    if case.is_removal or not (case.draft or case.delivery):
        return None
    fate, place = ("been saved", route.drafts) if route.sends is False else ("gone out", "Sent")
    if case.delivery == "sending" and case.lease:
        return "The reply is being handed over now."
    if case.delivery == "sending" or (case.decision and case.decision.action == "resend"):
        return f"The reply may have {fate}: handing it over was cut short. Look in {place}."
    is_out = case.delivery and route.sends and case.status != "drafted"
    if case.status == "sent" or case.is_noticed or is_out:
        return (
            f"The reply went to {', '.join(case.draft.recipients) if case.draft else 'its sender'}."
        )
    if case.delivery:
        return f"The reply was not sent. It is a draft in {route.drafts}, to send from there."
    if case.status == "waiting" and case.draft and not (case.draft.body or case.draft.meeting):
        return None
    if case.is_replied:
        return "Your own reply went out. The assistant has sent nothing."
    copy = f" A copy is in {route.drafts}." if case.saved and case.saved["fingerprint"] else ""
    return f"The assistant has not sent this reply.{copy}"
