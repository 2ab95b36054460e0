"""Makes a pass over the mailbox, and advances each case as far as it can go."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from datetime import UTC, datetime, timedelta
from difflib import SequenceMatcher
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.types import Command

from afterword import Memory, NotFoundError, StorageError
from afterword.mail import archive, triage
from afterword.mail.cases import NEEDS_ATTENTION, OVERTAKEN, Case, Decision, Draft
from afterword.mail.config import Config
from afterword.mail.delivery import Delivery
from afterword.mail.errors import MailError
from afterword.mail.feedback import Learning
from afterword.mail.files import RawEmail
from afterword.mail.graph import MAX_STEPS, Nodes
from afterword.mail.intake import Intake, Progress
from afterword.mail.notices import Notices
from afterword.mail.services import Services

_PAUSED = ("waiting", "uncertain")
# Deferred mail is taken up only if the cap leaves enough to sort it and to begin a draft.
_LIKELY_TOKENS = 3_000
# One pass takes up only so much deferred mail, so that new mail does not wait behind it.
_MAX_DEFERRED = 50
_GIVE_UP_AFTER = timedelta(days=7)


def open_memory(location: str, model: Any, **options: Any) -> Memory:
    """Open the memory without a worker, so that every model call counts against the cap."""
    return Memory(
        location, model=model, summary_model=False, learn_after=None, worker=False, **options
    )


def _turn(case: Case) -> tuple[object, ...]:
    """Order cases for work: decisions, then the newest unread mail, then what was read."""
    is_urgent = triage.sounds_urgent(case.subject)
    second = int(case.date.timestamp())
    return (case.decision is None, case.is_read, case.attempts, -second, not is_urgent)


class Assistant:
    def __init__(
        self,
        config: Config,
        memory: Memory,
        model: Any,
        report: Callable[[str], None],
        progress: Progress | None = None,
    ) -> None:
        self.services = services = Services(config, memory, model)
        self._cases, self._has_run = services.cases, False
        self._intake, self._learning = Intake(services, progress), Learning(services, report)
        self._delivery = Delivery(services, self._intake)
        self._notices = Notices(config, services.cases)
        self._graph = Nodes(services, self._delivery).graph().compile(checkpointer=services.saver)

    def run(self, since: datetime | None = None) -> Iterator[Case]:
        """Make one pass over pending cases and new mail, and yield each case that advanced."""
        if self._intake.inbox is None:
            raise MailError("The config names no inbox. Give `host` or `path` under [inbox].")
        is_first_pass, self._has_run = not self._has_run, True
        self.services.budget.failures.clear()
        self._drop_erased_senders()
        statuses = {}
        for case in self._cases.all():
            statuses[case.id] = case.status
            has_text = case.draft or case.earlier_edit
            if case.decision and (moved := self.advance(case.id)):
                statuses[case.id] = moved.status
                yield moved
            elif case.status in _PAUSED or (has_text and is_first_pass):
                self._close_if_erased(case)
        self._intake.collect(since)
        self.mirror_drafts()
        for case in self._work():
            statuses[case.id] = case.status
            yield case
        for case in self._cases.all():
            is_closed = case.status in (*OVERTAKEN, "unreadable", "sent") or (
                statuses.get(case.id) in NEEDS_ATTENTION and case.status in ("seen", "rejected")
            )
            if is_closed and statuses.get(case.id) != case.status:
                yield case
        self.mirror_drafts()
        self._intake.following.show()

    def _work(self) -> Iterator[Case]:
        """Advance decisions and new mail, then deferred mail, and learn before and after."""
        pending = sorted((one for one in self._cases.all() if one.is_pending), key=_turn)
        yield from filter(None, (self.advance(one.id) for one in pending if one.decision))
        self.learn()
        for moved in filter(None, (self.advance(one.id) for one in pending if not one.decision)):
            yield self._notices.tell(moved)
        self._notices.finish()
        yield from self._take_up_deferred({one.id for one in pending})
        self._notices.finish()
        self.learn()

    def _take_up_deferred(self, just_tried: set[str]) -> Iterator[Case]:
        budget, has_model = self.services.budget, self.services.model is not None
        others = (one for one in self._cases.all() if one.id not in just_tried)
        deferred = [one for one in others if one.is_deferred]
        for case in sorted(deferred, key=_turn)[: _MAX_DEFERRED if has_model else None]:
            if datetime.now(UTC) - datetime.fromisoformat(case.received) > _GIVE_UP_AFTER:
                self._cases.update(case.id, is_deferred=False)
                continue
            # Mail that was read long ago leaves half of the day's tokens to new mail.
            reserve = budget.cap // 2 if case.is_backlog else 0
            if has_model and not budget.allows(_LIKELY_TOKENS + reserve):
                continue
            self._cases.change(case.id, _with_retry)
            if (moved := self.advance(case.id)) and not moved.is_deferred:
                yield self._notices.tell(moved)

    def take(self, raw: RawEmail) -> Case | None:
        """Store and handle one email. Return its case, or None if it was handled before."""
        if (case := self._intake.receive(raw)) is None:
            return None
        return self._notices.tell(self.advance(case.id) or case)

    def learn(self) -> None:
        self._learning.run()

    def mirror_drafts(self) -> None:
        """Put waiting drafts in the Drafts folder, if that is set, and take outdated ones out."""
        for case in self._cases.all():
            try:
                self._delivery.mirror(case)
            except MailError as error:
                self._cases.update(case.id, error=f"Drafts was not brought up to date. {error}")

    def advance(self, id: str) -> Case | None:
        """Carry out a case's pending work. Return None if it has none or is held elsewhere."""
        if (case := self._cases.claim(id)) is None:
            return None
        try:
            status, error = self._step(case), None
        except BaseException as failure:
            if isinstance(failure, StorageError) or not isinstance(failure, Exception):
                self._cases.update(id, lease=None)
                raise
            # The case records any other failure, and the rest go on.
            is_out = " The reply is out." if self._cases.get(id).delivery == "done" else ""
            status, error = "failed", f"{type(failure).__name__}: {failure}{is_out}"

        def finished(now: Case) -> Case:
            # Meanwhile a newer message may have closed the case, or its draft been found in Sent.
            is_overtaken = now.status in OVERTAKEN and now.status != case.status
            is_noticed = now.is_noticed and not case.is_noticed
            return replace(
                now,
                status=now.status if is_overtaken else status,
                decision=now.decision if is_noticed else None,
                lease=None,
                error=error or now.error,
            )

        moved = self._cases.change(id, finished)
        if moved.status not in (*_PAUSED, "failed"):
            self.services.drop_graph(case)
        if moved.status == "waiting" and case.status != "waiting":
            self._learning.note_claims(case)
        return self.advance(id) if moved.is_noticed else moved

    def _drop_erased_senders(self) -> None:
        """Remove what the owner's own scope holds of people whose scopes were erased."""
        services, cases = self.services, self._cases.all()
        known = archive.senders(services.memory, services.user)
        services.sent.drop_erased()
        gone = [one for one in cases if one.thread and one.sender and one.sender not in known]
        if not gone:
            return
        senders = {one.sender for one in gone}
        triage.forget_examples(services.user, senders)
        services.conversations.drop_from(senders)
        # The case stays, without its words, so that its email is not taken in again.
        blank: dict[str, Any] = {"sender": "", "subject": "(erased)", "thread": "", "notes": []}
        blank |= {"typed": {}, "heard": [], "facts": {}}
        for case in gone:
            self._close_if_erased(case)
            self._cases.update(case.id, **blank, error=None, decision=None)

    def _close_if_erased(self, case: Case) -> bool:
        """Close the case and drop its draft if its email was erased. Return whether it was."""
        try:
            return bool(case.thread) and not self.services.email(case)
        except NotFoundError as error:
            status = case.status if case.delivery == "done" else "seen"
            closed = {"status": status, "reason": str(error), "is_deferred": False}
            self.services.drop_draft(case, **closed, earlier_edit=None, related=None)
            return True

    def _step(self, case: Case) -> Any:
        """Do the case's pending work, and return its next status."""
        if self._close_if_erased(case):
            return "seen"
        if (decision := case.decision) is None:
            return self._run_graph(case, None)
        if decision.action == "noticed":
            return self._sent_by_owner(case, decision)
        self._learning.from_decision(case, decision)
        if decision.action == "triage":
            return self._change_triage(case, str(decision.text))
        if case.status in OVERTAKEN and decision.action == "approve":
            self._cases.update(case.id, error=f"{case.reason} Nothing was sent.")
        if decision.action == "comment" or case.status in OVERTAKEN:
            return case.status
        if decision.action == "dismiss" and case.status != "uncertain":
            return "seen"
        if decision.action == "retry" and case.delivery == "done":
            self._delivery.book(case, self.services.email(case))
            return "sent" if self.services.config.smtp or case.is_replied else "drafted"
        if decision.action == "retry" and case.is_deferred:
            triaged = case.triage if case.status == "waiting" else None
            return self._run_graph(self._reset(case, triage=triaged), None)
        return self._run_graph(case, decision)

    def _sent_by_owner(self, case: Case, decision: Decision) -> str:
        """Learn from a draft that went out from the owner's mail program, and book its meeting."""
        emails = (one.email for one in self.services.posts(case.id))
        sent = next(one for one in emails if one.id == decision.text)
        assert case.draft is not None and case.saved is not None
        meeting, words = case.draft.meeting, case.draft.body.split()
        is_the_draft = (
            sent.message_id == case.saved["id"]
            or sent.invitation is not None
            or SequenceMatcher(None, words, sent.text.split()).ratio() > 0.4
        )
        as_sent = Draft(to=list(sent.to), cc=list(sent.cc), body=sent.text, meeting=meeting)
        self._learning.from_decision(replace(case, draft=as_sent), decision)
        if not is_the_draft:
            self._cases.update(case.id, reason="You answered it yourself.")
            return "answered"
        if meeting and sent.invitation is None:
            # Many mail programs drop the calendar part of a draft that is opened for editing.
            lost = "Your mail program sent the reply without its calendar part."
            if case.status == "waiting":
                rest = replace(case.draft, body="")
                again = {"notes": [f"{lost} Approve to send that."], "round": case.round + 1}
                self._cases.update(case.id, draft=rest, proposed=rest, is_replied=True, **again)
                return "waiting"
            self._cases.update(case.id, error=lost)
        done = self._cases.update(case.id, draft=as_sent, delivery="done", is_replied=True)
        if sent.invitation:
            self._delivery.book(done, self.services.email(case))
        return "sent"

    def _reset(self, case: Case, **fields: Any) -> Case:
        fresh: Any = {"error": None, "notes": [], "is_edited": False, "is_waived": False}
        return self.services.drop_draft(case, **fresh, **fields)

    def _change_triage(self, case: Case, triage: str) -> str:
        chosen: Any = {"triage": triage, "reason": "You chose this.", "decided_by": "user"}
        chosen["is_urgent"] = case.is_urgent and triage != "ignore"
        if case.status == "superseded":
            del chosen["reason"]
        self._cases.update(case.id, **chosen)
        has_its_draft = (triage, case.status) == ("respond", "waiting")
        if case.delivery or case.status == "superseded" or has_its_draft:
            return case.status
        # Whoever asks for a draft of mail that they have answered wants to write once more.
        case = self._reset(case, is_replied=case.is_replied or case.status == "answered")
        if triage == "respond":
            return self._run_graph(case, None)
        return "ignored" if triage == "ignore" else "seen"

    def _run_graph(self, case: Case, decision: Decision | None) -> str:
        """Start the case's graph, resume it with a decision, or continue it after a crash."""
        scope = self.services.sender(case.sender).labels
        config: RunnableConfig = {
            "configurable": {"thread_id": self.services.graph_thread(case), "scope": scope},
            "recursion_limit": 2 * MAX_STEPS + 10,
        }
        state = self._graph.get_state(config)
        given: Any = None
        if state.interrupts:
            # A decision counts only for the very draft that the user saw.
            if decision and decision.round != case.round and decision.action == "approve":
                error = "It changed after you approved. Nothing was sent."
                self._cases.update(case.id, error=error)
            if decision is None or decision.round != case.round or decision.action == "retry":
                return str(state.values["status"])
            given = Command(resume=asdict(decision))
        elif not state.values:
            if case.draft is not None and decision is not None and decision.action == "reject":
                return "rejected"
            given = {"id": case.id}
        return str(self._graph.invoke(given, config, durability="sync")["status"])


def _with_retry(case: Case) -> Case:
    if case.is_pending or not case.is_deferred:
        return case
    return replace(case, decision=Decision(action="retry", round=case.round, is_learned=True))
