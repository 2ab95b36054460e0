"""The graph that takes one email from triage to a sent reply. Its pauses survive a restart."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.channels import UntrackedValue
from langgraph.graph import END, START, StateGraph, add_messages
from langgraph.types import Command, interrupt

from afterword import ModelError
from afterword.mail import composing, meetings, spending
from afterword.mail.cases import OVERTAKEN, Case, Draft, Meeting
from afterword.mail.delivery import Delivery
from afterword.mail.drafting import Drafter
from afterword.mail.errors import MailError, UncertainError
from afterword.mail.invitations import Invitation
from afterword.mail.parsing import Email
from afterword.mail.services import Services
from afterword.mail.spending import NoAnswerError
from afterword.models.answers import without_thoughts

MAX_STEPS = 8


class State(TypedDict, total=False):
    """The agent's working state. What the user sees is in the case's record."""

    id: str
    messages: Annotated[list[AnyMessage], add_messages]
    steps: int
    # This round's opening, and how many messages came before it. It quotes memories, so it is kept
    # out of checkpoints, and a run that resumes writes it anew.
    beginning: Annotated[tuple[list[BaseMessage], int], UntrackedValue(tuple)]
    meeting: dict[str, Any] | None
    # The case takes this status when the graph pauses or ends.
    status: str


def _finish(status: str) -> Command[str]:
    return Command(goto=END, update={"status": status})


def _without_thinking(messages: Sequence[AnyMessage]) -> Iterator[AnyMessage]:
    """Leave out signed thinking, which holds only after the opening that it was made with."""
    signed = ("thinking", "redacted_thinking")
    for message in messages:
        if isinstance(message, AIMessage) and isinstance(message.content, list):
            kept = [x for x in message.content if isinstance(x, str) or x.get("type") not in signed]
            if kept or message.tool_calls:
                yield message.model_copy(update={"content": kept})
        else:
            yield message


class Nodes:
    def __init__(self, services: Services, delivery: Delivery) -> None:
        self._services, self._cases, self._config = services, services.cases, services.config
        self._delivery, self._takes_tools = delivery, True

    def graph(self) -> StateGraph[State]:
        graph = StateGraph(State).add_edge(START, "triage")
        for node in (self.triage, self.think, self.act, self.review, self.deliver):
            graph.add_node(node.__name__, node)
        return graph

    def _open(self, state: State) -> tuple[Case, Email]:
        case = self._cases.get(state["id"])
        return case, self._services.email(case)

    def _drafter(self, state: State) -> Drafter:
        meeting = state.get("meeting")
        return Drafter(self._services, *self._open(state), Meeting(**meeting) if meeting else None)

    def triage(self, state: State) -> Command[str]:
        case, email = self._open(state)
        if case.triage is None:
            case = self._classify(case, email)
        if email.invitation and not email.is_spam and self._offer_removal(case, email.invitation):
            return Command(goto="review", update={"status": "waiting"})
        if case.triage == "respond":
            return Command(goto="think")
        if case.triage == "ignore":
            return _finish("ignored")
        return _finish("seen" if case.is_backlog else "notified")

    def _classify(self, case: Case, email: Email) -> Case:
        services = self._services
        earlier, meeting = services.others_in_thread(email), services.meeting_of(case.id)
        verdict = services.classifier.classify(email, earlier, meeting, case.follows_open_case)
        return self._cases.change(
            case.id,
            lambda now: replace(
                now,
                triage=verdict.triage,
                reason=now.reason if now.status in OVERTAKEN else verdict.reason,
                decided_by=verdict.by,
                tokens=now.tokens + verdict.tokens,
                error=verdict.error,
                is_urgent=verdict.is_urgent,
                is_deferred=verdict.is_provisional,
                attempts=now.attempts + verdict.is_provisional,
            ),
        )

    def _offer_removal(self, case: Case, notice: Invitation) -> bool:
        """Offer to take a meeting that its organizer cancelled out of the calendar."""
        meeting = meetings.cancelled_by(self._config, self._services.calendars, notice)
        if meeting is None:
            return False
        draft, notes = Draft(to=[], meeting=meeting), []
        if notice.organizer != case.sender:
            notes.append(f"Its organizer is {notice.organizer}, who is not the sender.")
        offer: Any = {"draft": draft, "proposed": draft, "notes": notes, "round": case.round + 1}
        self._cases.update(case.id, **offer, is_deferred=False)
        return True

    def think(self, state: State) -> Command[str]:
        drafter, steps = self._drafter(state), state.get("steps", 0)
        if (model := self._services.model) is None:
            return self._offer(drafter, note="No model is set, so the reply is yours to write.")
        if steps >= MAX_STEPS:
            return self._offer(drafter, note=f"The model wrote no reply in {MAX_STEPS} steps.")
        earlier = state.get("messages", [])
        # Each round starts from the instructions as they are now, and then its prompt only grows.
        beginning = state.get("beginning") if steps else None
        opening, known = beginning or (drafter.opening(), len(earlier))
        prompt = [*opening, *_without_thinking(earlier[:known]), *earlier[known:]]
        tools = [convert_to_openai_tool(one) for one in drafter.tools()]
        invoke, budget = partial(self._invoke, model, prompt, tools), self._services.budget
        try:
            reply, tokens = spending.ask(invoke, prompt, budget, tools, model=model)
        except ModelError as error:
            is_deferred = isinstance(error, NoAnswerError) and not drafter.case.draft
            remedy = "It is tried again later" if is_deferred else "Answer to try again"
            note = f"{error} {remedy}, or write the reply."
            return self._offer(drafter, note=note, is_deferred=is_deferred)
        self._cases.charge(state["id"], tokens)
        update = {"messages": [reply], "steps": steps + 1, "beginning": (opening, known)}
        if reply.tool_calls:
            return Command(goto="act", update=update)
        body = without_thoughts(reply.text)
        if not body.strip() or reply.invalid_tool_calls:
            nudge = HumanMessage("That was no valid call. Finish with write_reply.")
            return Command(goto="think", update={**update, "messages": [nudge]})
        drafter.write_reply(body)
        unchecked = "No tool checked it: a time that it names is not booked."
        return self._offer(drafter, update, None if drafter.meetings.meeting else unchecked)

    def _invoke(self, model: Any, prompt: list[Any], tools: list[Any]) -> Any:
        """Call the model with the tools, or without them once it has refused them."""
        if self._takes_tools:
            try:
                return spending.invoke_with_tools(model, tools, prompt)
            except Exception as error:
                if not (isinstance(error, NotImplementedError) or "support tools" in str(error)):
                    raise
                self._takes_tools = False
        return model.invoke(prompt)

    def act(self, state: State) -> Command[str]:
        drafter, last = self._drafter(state), state["messages"][-1]
        results = drafter.run(last.tool_calls if isinstance(last, AIMessage) else [])
        meeting = drafter.meetings.meeting
        update = {"messages": results, "meeting": meeting and asdict(meeting)}
        if drafter.draft or drafter.question:
            return self._offer(drafter, update)
        return Command(goto="think", update=update)

    def _offer(
        self,
        drafter: Drafter,
        update: dict[str, Any] | None = None,
        note: str | None = None,
        *,
        is_deferred: bool = False,
    ) -> Command[str]:
        config, case, related = self._config, drafter.case, None
        # If the model failed on a later attempt, the existing draft is kept.
        is_new = bool(drafter.draft or not case.draft)
        draft = drafter.draft or case.draft or composing.first_draft(config, drafter.email)
        draft = draft.with_meeting(drafter.meetings.meeting) if is_new else draft
        notes = [*drafter.notes, *filter(None, [note])]
        try:
            related = drafter.meetings.related()
            notes += self._about_meetings(drafter, draft.meeting, related)
        except MailError as error:
            notes.append(str(error))
        earlier = (self._cases.find(one.id) for one in self._services.conversations.of(case.id))
        if any(one and one.status == "drafted" for one in earlier):
            notes.append("An earlier reply was saved as a draft, and has not been seen in Sent.")
        before = case.proposed or draft
        self._cases.update(
            case.id,
            draft=draft,
            proposed=replace(draft, to=before.to, cc=before.cc) if is_new else case.proposed,
            is_edited=case.is_edited and not is_new,
            related=related,
            question=drafter.question,
            notes=list(dict.fromkeys(notes)),
            is_time_chosen=case.is_time_chosen and draft.meeting == case.meeting,
            is_deferred=is_deferred,
            attempts=case.attempts + is_deferred,
            # Another failed attempt changes nothing that the owner saw.
            round=case.round + (not (is_deferred and case.status == "waiting")),
        )
        return Command(goto="review", update={**(update or {}), "status": "waiting"})

    def _about_meetings(
        self, drafter: Drafter, meeting: Meeting | None, related: Meeting | None
    ) -> list[str]:
        notes = []
        if meeting and meeting.takes_time and not self._config.has_calendar:
            notes.append("No calendar is set, so only your hours and absences were checked.")
        if meeting and meeting.is_offer and (conflict := drafter.meetings.conflict(meeting)):
            notes.append(f"The time would not have been offered unasked: {conflict}.")
        if related and related.action == "accept":
            if conflict := drafter.meetings.conflict(related):
                notes.append(f"The invitation's time is not free: {conflict}.")
            if meeting is None:
                notes.append("The reply neither accepts nor declines the invitation.")
        elif related and meeting is None:
            notes.append(f"The meeting on {related.span[0]:%a %Y-%m-%d %H:%M} stays as it is.")
        return notes

    def review(self, state: State) -> Command[str]:
        decision = interrupt({"case": state["id"]})
        if decision["action"] == "answer":
            # The owner may have edited the draft, so the agent continues from its current text.
            case = self._cases.get(state["id"])
            meeting, body = case.meeting, case.draft and case.draft.body
            lines = [f"The draft is now:\n{body}"] if body else []
            if meeting:
                lines.append(f"Unless you drop that, it carries this. {meeting.summary}")
            lines += [f"You asked: {case.question}"] if case.question else []
            answer = HumanMessage("\n".join([*lines, f"The owner says: {decision['text']}"]))
            update = {"messages": [answer], "steps": 0, "meeting": meeting and asdict(meeting)}
            return Command(goto="think", update=update)
        return _finish("rejected") if decision["action"] == "reject" else Command(goto="deliver")

    def deliver(self, state: State) -> Command[str]:
        case, email = self._open(state)
        try:
            return _finish(self._delivery.carry_out(case, email))
        except UncertainError as error:
            status = "uncertain"
            cause = f"{error} It may have arrived. Check, then resend or dismiss."
        except MailError as error:
            status, cause = "waiting", f"{error} Nothing was sent."
            if self._cases.get(case.id).delivery == "done":
                cause = f"{error} The reply is out. Approve again to change the calendar."
        self._cases.change(case.id, lambda now: replace(now, error=cause, round=now.round + 1))
        return Command(goto="review", update={"status": status})
