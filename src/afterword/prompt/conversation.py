"""Builds what to send to a model now, for a thread.

The order is the system message with pinned facts, the summary, the recent turns, and the memories
just before the current message. What changes least comes first, so prompt caches hit. All of that
is the prompt's beginning, which stays the same until the model's final answer.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from afterword.base import validation
from afterword.base.language.claims import content
from afterword.core import ScopeHandle
from afterword.errors import InvalidInputError
from afterword.kinds.episodes.recording import RUNS
from afterword.operations import profile
from afterword.operations.context import fitting, reading, steps
from afterword.operations.context.blocks import text_block
from afterword.operations.context.formats import OPENING
from afterword.operations.context.reading import Ends, Enough
from afterword.operations.context.turns import FRAMING_TOKENS, Turn, said, total_cost
from afterword.prompt import gather, history, limits, record, render
from afterword.prompt.beginnings import Beginning, Slot, digest
from afterword.prompt.history import Cut, History
from afterword.prompt.lines import Candidate, Gathered, Line, Situation, Source
from afterword.prompt.loop import Loop
from afterword.prompt.options import Options
from afterword.prompt.pack import pack
from afterword.prompt.understand import Understanding, understand
from afterword.storage import addresses
from afterword.storage.addresses import Stretch, is_message, neighbour
from afterword.storage.tables import threads
from afterword.storage.transaction import Transaction

Read = Callable[[Enough, Sequence[Stretch]], Ends]

_ATTEMPTS = 3
# A thread counts as new for this many exchanges.
_NEW_THREAD_EXCHANGES = 3
_LEAST_ROOM = 40


@dataclass(frozen=True, slots=True, kw_only=True)
class Prompt:
    """What a model is sent, in named parts. A provider's format is made from its `turns`."""

    budget: int
    # Every line that was drawn from memory, and the text that those add to the system message.
    lines: Sequence[Line]
    added_system: str
    system: Sequence[Turn]
    summary: Sequence[Turn]
    history: Sequence[Turn]
    memories: Sequence[Turn]
    request: Sequence[Turn]
    # What stands for the steps that no longer fit.
    record: Sequence[Turn] = ()
    steps: Sequence[Turn] = ()
    # Whether the memories come last, since the message that they are for is not in the thread.
    ends_with_memories: bool = False

    @property
    def beginning(self) -> list[Turn]:
        earlier = [*self.system, *self.summary, *self.history]
        return [*earlier, *self.memories, *self.request, *self.record]

    @property
    def conversation(self) -> list[Turn]:
        """The turns after the system message. One that was made from memories has the serial 0."""
        exchange = [*self.request, *self.record, *self.steps]
        if self.ends_with_memories:
            return [*self.summary, *self.history, *exchange, *self.memories]
        return [*self.summary, *self.history, *self.memories, *exchange]

    @property
    def turns(self) -> list[Turn]:
        """All turns. The memories are new each time, so only a tool loop caches what follows."""
        ends = [*self.history[-1:], *self.steps[-1:]]
        return [
            replace(turn, is_worth_caching=True) if any(turn is one for one in ends) else turn
            for turn in (*self.system, *self.conversation)
        ]


@dataclass(frozen=True, slots=True)
class _Talk:
    """A thread's end, as it was read."""

    ends: Ends
    # The thread's number, which is 0 if nothing of it is stored.
    number: int
    # Whether a framework holds its messages, and those of the log that the framework has dropped.
    is_agents: bool
    aside: Sequence[Stretch]
    earlier: list[list[Turn]]
    # The user's last message if there is one, and what followed it.
    current: list[Turn]
    steps: list[Turn]
    has_summary: bool
    loop: Loop

    @property
    def opening(self) -> list[Turn]:
        """What some formats add if the first message is not the user's."""
        return [OPENING] if self.ends.turns and self.ends.turns[0].role != "user" else []


@dataclass(frozen=True, slots=True)
class Builder:
    scope: ScopeHandle
    options: Options

    def build(self, name: str, read: Read | None = None) -> Prompt:
        """Build a thread's next prompt. `read` gives its turns in place of its log."""
        with self.scope.observed("context") as work:
            work.returned((prompt := self._build(name, read)).turns)
        self.scope.saw(one.source for one in prompt.lines if one.source.kind != "instructions")
        return prompt

    def preview(self, name: str, request: str, *, for_agent: bool) -> Prompt:
        """Build the prompt that a message would get if it were added now, and store nothing."""
        asked = said("user", request)
        with self.scope.reading() as transaction:
            thread = threads.find(transaction, name)

            def read(enough: Enough, skip: Sequence[Stretch]) -> Ends:
                number, format = thread.number if thread else 0, self.options.format
                ends = reading.read(
                    transaction, number, format, lambda turns: enough([*turns, asked]), skip
                )
                return replace(ends, turns=[*ends.turns, asked])

            talk = self._read(transaction, name, read)
            talk = talk if for_agent else replace(talk, is_agents=False, aside=())
            slot = Slot(self.scope, transaction, name, talk.current, self.options)
        return self._shown(talk, self._begin(talk, slot, is_stale=False)[0])

    def _build(self, name: str, read: Read | None) -> Prompt:
        for _ in range(_ATTEMPTS):
            with self.scope.reading() as transaction:
                talk, slot, kept = self._read(transaction, name, read), None, None
                if self._is_open(talk):
                    slot = Slot(self.scope, transaction, name, talk.current, self.options)
                    kept = slot.kept(transaction, talk.number) if talk.steps else None
            if slot and kept and (continued := self._continued(talk, kept, slot)):
                return continued
            is_stale = bool(talk.steps) and (
                slot is None or slot.is_filled or slot.had_another(talk.loop.length)
            )
            beginning, following = self._begin(talk, slot, is_stale)
            prompt = self._shown(talk, beginning)
            if slot is None or slot.keep(replace(beginning, digest=digest(prompt.beginning))):
                break
        if slot and not slot.can_keep and beginning.lines:
            # Nothing tells whether the earlier steps were shown the same.
            following = steps.unsigned(following)
        is_last = not talk.current or self._is_for_next(talk)
        return replace(prompt, steps=following, ends_with_memories=is_last)

    def _cost(self, turns: Sequence[Turn]) -> int:
        return total_cost(turns, self.scope.core.count_tokens)

    def _read(self, transaction: Transaction, name: str, read: Read | None) -> _Talk:
        thread = threads.find(transaction, name)
        number = thread.number if thread else 0
        enough = partial(history.is_enough, self.options, self.scope.core.count_tokens, {})
        state, options = transaction.state, self.options
        key = number, state.epoch, state.removals, bool(read), options.strategy, options.budget
        given = read or partial(reading.read, transaction, number, options.format)
        ends, skipped = record.read_past(self.scope, key, partial(given, enough))
        *earlier, latest = fitting.exchanges(ends.turns) or [[]]
        current = [turn for turn in latest[:1] if turn.role == "user"]
        aside = threads.set_aside(thread) if read else ()
        has_summary = bool(thread) and options.strategy in ("auto", "summary")
        following = latest[len(current) :]
        remembered = key if options.strategy == "auto" else None
        loop = Loop(self.scope, current, following, skipped, remembered)
        return _Talk(
            ends, number, bool(read), aside, earlier, current, following, has_summary, loop
        )

    def _is_open(self, talk: _Talk) -> bool:
        """Whether this prompt is one of an exchange that has no final answer yet."""
        has_begun = talk.current or ((talk.number or talk.is_agents) and not self.options.query)
        return bool(has_begun) and steps.is_unfinished(talk.steps)

    def _is_for_next(self, talk: _Talk) -> bool:
        """Whether the query is for a message that the caller will add after a finished exchange."""
        return bool(self.options.query) and not steps.is_unfinished(talk.steps)

    def _history(self, talk: _Talk, cut: Cut) -> list[Turn]:
        shown = cut.of(talk.earlier, talk.loop.skipped, self.scope.core.count_tokens)
        return [turn for exchange in shown for turn in exchange]

    def _shown(self, talk: _Talk, beginning: Beginning) -> Prompt:
        lines, added = beginning.lines, render.system(beginning.lines)
        return Prompt(
            budget=beginning.budget,
            lines=lines,
            added_system=added,
            system=self._system(talk.ends, added),
            summary=_as_turns(render.summary(lines)),
            history=self._history(talk, beginning.cut),
            memories=_as_turns(render.memories(lines, beginning.now)),
            request=talk.current,
            record=talk.loop.record(beginning),
        )

    def _system(self, ends: Ends, added: str) -> list[Turn]:
        if ends.system_blocks and self.options.system is None:
            blocks = (*ends.system_blocks, *([text_block(added)] if added else []))
            return [Turn("system", blocks, dialect=self.options.format)]
        given = ends.system if self.options.system is None else self.options.system
        text = "\n\n".join(part for part in (given, added) if part.strip())
        return [said("system", text)] if text else []

    def _continued(self, talk: _Talk, beginning: Beginning, slot: Slot) -> Prompt | None:
        """The prompt with this beginning, if its words are unchanged and the last step fits."""
        if not talk.loop.goes_on_from(beginning):
            return None
        prompt = self._shown(talk, beginning)
        if digest(prompt.beginning) != beginning.digest:
            return None
        room = beginning.budget - self._cost([*prompt.beginning, *talk.opening])
        if (found := talk.loop.continued(beginning, room)) is None:
            return None
        if found.checks == list(beginning.hints):
            slot.confirm()
        elif not slot.keep(replace(beginning, hints=found.checks)):
            return None
        shown = found.steps
        # The note is written just before the steps give way, and so only if it will be shown.
        is_nearly_full = len(shown) > 2 and self._cost([*shown, *shown[-2:]]) > room
        if is_nearly_full and self.scope.core.summary_model and talk.has_summary:
            slot.ask_for_note(shown[-1].serial)
        return replace(prompt, steps=shown)

    def _begin(
        self, talk: _Talk, slot: Slot | None, is_stale: bool
    ) -> tuple[Beginning, list[Turn]]:
        """Share the budget out, and return a new beginning with the steps that fit after it."""
        options, count = self.options, self.scope.core.count_tokens
        query = options.query or "".join(turn.text for turn in talk.current)
        recalls = options.strategy == "auto" and bool(query.strip())
        known = profile.known(self.scope, options.at) if recalls else None
        message = self._understood(talk, query, known) if known else None
        with self.scope.reading() as transaction:
            now = validation.moment_or_now(options.at, transaction.zone)
            lines = list(gather.instructions(self.scope, transaction, options.instructions))
            lines += gather.pinned(transaction, options.at) if options.strategy == "auto" else []
            sets = gather.sets_with_episodes(transaction, [*options.episodes, RUNS])
            head = self._system(talk.ends, render.system(lines))
            needed = self._cost([*head, *talk.opening, *talk.current])
            budget = self._budget(needed)
            room, spare = budget - needed, budget - self._cost(head)
            latest = threads.latest_summary(transaction, talk.number) if talk.has_summary else None
        begun = Beginning(
            budget=budget,
            lines=lines,
            now=now,
            cut=Cut(0),
            steps=talk.loop.length,
            step_tokens=0,
            is_thinking_stale=is_stale,
            built_at=time.time(),
        )
        share = limits.ONE_EXCHANGE if talk.earlier else 1
        begun, shown = talk.loop.begun(begun, room, share, latest)
        lines = list(begun.lines)
        is_noted = any(one.section == "note" for one in lines)
        room -= self._cost([*shown, *talk.loop.record(begun)])
        reserve = min(self._reserve(talk, spare), room // 2)
        reserve = int(room * limits.FOR_STEPS) if begun.passed and self._is_open(talk) else reserve
        # A question about the past keeps its room, even if that costs one turn's cache.
        grows = not (message and message.surely_looks_back)
        past = History(
            earlier=talk.earlier,
            skipped=talk.loop.skipped,
            whole=talk.ends.whole,
            covered=latest.serial if latest else None,
            last_cut=slot.last_cut(budget) if slot and grows else None,
            spare=spare,
            room=room,
            reserve=reserve,
            options=options,
            count=count,
        )
        cut = past.cut()
        tail = self._history(talk, cut)
        room -= self._cost(tail) + reserve
        serials = (turn.serial for turn in (*tail, *talk.current, *shown))
        first = next(filter(is_message, serials), None)
        is_whole = talk.ends.whole and cut.exchanges >= len(talk.earlier)
        if latest and first and not (is_whole or is_noted):
            with self.scope.reading() as transaction:
                row = threads.summaries_covering(transaction, neighbour(first, -1)) or latest
            source = Source("summary", self.scope.labels, "", row.serial)
            summary = past.summary(Line("summary", source, "The history was cut", row.text), room)
            room -= self._cost(_as_turns(render.summary(summary)))
            lines += summary
        beginning, room = replace(begun, lines=lines, cut=cut), min(room, options.most_recalled)
        if message is None or known is None or room < _LEAST_ROOM:
            return beginning, shown
        exchanges = cut.exchanges + self._is_for_next(talk) * bool(talk.current or talk.steps)
        in_view = [(first, addresses.thread_serials(talk.number)[1])] if first else []
        where = Situation(
            thread=talk.number,
            is_new=is_whole and exchanges < _NEW_THREAD_EXCHANGES,
            skip=(*talk.aside, *in_view),
            at=options.at,
            speakers=[turn.name for turn in talk.current if turn.name],
            with_profile=options.profile,
            has_runs=RUNS in sets,
            copies={turn.text for turn in tail},
        )
        gathered = gather.for_message(self.scope, message, where, known, room)
        sets = [one for one in sets if one in options.episodes]
        gathered["episodes"] = gather.similar_cases(self.scope, sets, query, room // 3)
        return self._with_memories(beginning, gathered, message, known, room), shown

    def _understood(self, talk: _Talk, query: str, known: profile.Known) -> Understanding:
        earlier = talk.earlier
        if self._is_for_next(talk):
            earlier = [*earlier, [*talk.current, *talk.steps]]
        said = [one[0].text for one in earlier if one and one[0].role == "user"]
        message = understand(query, said, self.scope.core.encoding.reader())
        # Only memory can know of someone who has spoken here, whatever is asked about them.
        names = content(" ".join({one.speaker for one in known.holding if one.speaker}))
        if names and message.kind in ("impersonal", "task") and names & content(query[:2_000]):
            return replace(message, kind="about the past")
        return message

    def _with_memories(
        self,
        beginning: Beginning,
        gathered: Gathered,
        message: Understanding,
        known: profile.Known,
        room: int,
    ) -> Beginning:
        count = self.scope.core.count_tokens

        def cost_of(lines: Sequence[Line]) -> int:
            texts = render.memories(lines, beginning.now)
            return sum(count(text) + FRAMING_TOKENS for text in texts)

        entries = {one.id: one for one in known.holding if one.fact}
        shown = [Candidate(one, entry=entries.get(one.source.id)) for one in beginning.lines]
        packed = pack(gathered, limits.TABLE[message.kind], room, count, cost_of, shown)
        return replace(beginning, lines=[*beginning.lines, *packed.lines])

    def _budget(self, needed: int) -> int:
        budget = self.options.budget
        if self.options.may_stretch:
            return max(budget, needed + budget // 2)
        if needed > budget:
            raise InvalidInputError(
                f"A budget of {budget:,} tokens is too small. The system message, pinned "
                f"facts and current user message need {needed:,}."
            )
        return budget

    def _reserve(self, talk: _Talk, spare: int) -> int:
        """The tokens to leave free, since the beginning cannot make room for tool calls later."""
        if not self._is_open(talk):
            return 0
        share = int(spare * limits.FOR_TOOLS)
        if talk.is_agents or any(turn.calls for turn in talk.ends.turns):
            return share
        # With a `query`, the caller is looking something up, and no tool has been in play so far.
        if self.options.query:
            return 0
        return min(share, max(spare - limits.NEVER_FOR_TOOLS, 0) // 2)


def _as_turns(texts: Sequence[str]) -> list[Turn]:
    return [said("user", text) for text in texts]
