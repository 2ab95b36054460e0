"""Chooses which finished exchanges a context shows, and the summary of those that it does not."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from afterword.operations.context import fitting, steps
from afterword.operations.context.turns import (
    FRAMING_TOKENS,
    Turn,
    said,
    total_cost,
    without_signed_thinking,
    without_thinking,
)
from afterword.prompt import limits, render
from afterword.prompt.lines import Line
from afterword.prompt.options import Options
from afterword.prompt.record import Passed, Skipped
from afterword.recall.packing import TokenCounter

Exchanges = Sequence[list[Turn]]

_LEAST_SUMMARY_TOKENS = 60
# An exchange with this many calls is a run, whose task stays for at most this many exchanges.
_RUN_CALLS, _RUN_EXCHANGES = 3, 16
# A finished run's record takes the first of these shares that lets all of the latest runs stay.
_RECORD_SHARES, _LEAST_RECORD = (0.15, 0.06, 0.02), 100


@dataclass(frozen=True, slots=True)
class Cut:
    """How many of the latest exchanges are shown, and to how many tokens their parts shrink."""

    exchanges: int
    result_tokens: int | None = None
    word_tokens: int | None = None
    # If any were left out, the serial of the first turn shown, from which the next history grows.
    first: int | None = None
    # If set, each run is shown as its message, a record of this size and its answer.
    record_tokens: int | None = None

    def of(self, earlier: Exchanges, skipped: Skipped, count: TokenCounter) -> list[list[Turn]]:
        latest = earlier[max(len(earlier) - self.exchanges, 0) :]
        return [
            [self._shown(turn, count) for turn in self._folded(exchange, skipped, count)]
            for exchange in latest
        ]

    def _folded(self, exchange: list[Turn], skipped: Skipped, count: TokenCounter) -> list[Turn]:
        if self.record_tokens is None or not _is_run(exchange, skipped):
            return exchange
        request, *done = exchange
        answer = [] if steps.is_unfinished(done) else [done.pop()]
        passed = skipped.get(request.serial, Passed()).plus(done)
        return [request, said("user", passed.record(self.record_tokens, count)), *answer]

    def _shown(self, turn: Turn, count: TokenCounter) -> Turn:
        is_plain = len(turn.blocks) == 1 and turn.blocks[0].kind == "text" and not turn.calls
        if is_plain and self.word_tokens is None:
            return turn
        if self.result_tokens is None:
            return without_signed_thinking(turn)
        turn = without_thinking(turn)
        if self.word_tokens is not None:
            turn = fitting.with_words_within(turn, self.word_tokens, count)
        return fitting.with_results_within(turn, self.result_tokens, count)


def _is_run(exchange: Sequence[Turn], skipped: Skipped) -> bool:
    """Whether an exchange took many steps, or the user spoke again while it was under way."""
    calls = sum(len(turn.calls) for turn in exchange)
    is_long = exchange[0].serial in skipped or calls >= _RUN_CALLS
    return exchange[0].role == "user" and (is_long or bool(exchange[-1].calls))


@dataclass(frozen=True, slots=True, kw_only=True)
class History:
    """A thread's finished exchanges, as far as they were read, and the room for them."""

    earlier: Exchanges
    skipped: Skipped
    # Whether `earlier` reaches back to the thread's beginning.
    whole: bool
    # The serial of the last message that a summary covers.
    covered: int | None
    # How the thread's last prompt was cut.
    last_cut: Cut | None
    # What the system message leaves of the budget, and what the current exchange leaves of that.
    spare: int
    room: int
    # The part of `room` to leave free for tool calls that are yet to come.
    reserve: int
    options: Options
    count: TokenCounter

    def cut(self) -> Cut:
        cut = self._grown() or self._anew()
        shown = self.earlier[max(len(self.earlier) - cut.exchanges, 0) :]
        # A framework may hand over a shortened history once, which is no cut of ours to keep to.
        is_cut = shown and (len(shown) < len(self.earlier) or not self.whole)
        return replace(cut, first=shown[0][0].serial if is_cut else None)

    @property
    def _most(self) -> int:
        return min(self.room - self.reserve, int((self.spare - self.reserve) * limits.MOST_HISTORY))

    def _grown(self) -> Cut | None:
        """Return the last cut with the exchanges that came since, for as long as they fit."""
        starts = [exchange[0].serial for exchange in self.earlier]
        last = self.last_cut
        if self.options.strategy != "auto" or last is None or last.first not in starts:
            return None
        cut = replace(last, exchanges=len(starts) - starts.index(last.first))
        has_skipped = not self.skipped.keys().isdisjoint(starts[-cut.exchanges :])
        if last.word_tokens is not None or (has_skipped and last.record_tokens is None):
            return None
        return cut if self._cost(self._of(cut)) <= self._most else None

    def _anew(self) -> Cut:
        is_auto, everything = self.options.strategy == "auto", len(self.earlier)
        cut = Cut(self.options.exchanges - 1 if self.options.strategy == "window" else everything)
        room = self._most if is_auto else self.room
        fits = self._cost(shown := self._of(cut)) <= room
        if not fits:
            cut = replace(cut, result_tokens=int(self.spare * limits.EACH_OLD_RESULT))
            shown = self._of(cut)
        if not is_auto:
            room -= 0 if fits else self.reserve
            return replace(cut, exchanges=self._latest(shown, room))
        has_skipped = any(one[0].serial in self.skipped for one in self.earlier)
        if self.whole and not has_skipped and self._cost(shown) <= room:
            return cut
        if any(_is_run(one, self.skipped) for one in self.earlier):
            cut = self._recorded(cut, _RECORD_SHARES[0])
            shown = self._of(cut)
        return self._with_runs(self._tail(cut, shown))

    def _of(self, cut: Cut) -> list[list[Turn]]:
        return cut.of(self.earlier, self.skipped, self.count)

    def _recorded(self, cut: Cut, share: float) -> Cut:
        tokens = max(int(self.spare * share), _LEAST_RECORD)
        return replace(cut, record_tokens=tokens, result_tokens=tokens)

    def _with_runs(self, cut: Cut) -> Cut:
        """Reach further back for a run's task and the corrections to it, with shorter records."""
        backwards = enumerate(self.earlier[::-1][:_RUN_EXCHANGES], 1)
        reaches = [
            far for far, one in backwards if far > cut.exchanges and _is_run(one, self.skipped)
        ]
        for far in reversed(reaches):
            for share in _RECORD_SHARES:
                wider = self._recorded(Cut(far), share)
                if self._cost(self._of(wider)) <= min(self._most, self.spare // 2):
                    return wider
        return cut

    def _cost(self, exchanges: Exchanges) -> int:
        return sum(total_cost(exchange, self.count) for exchange in exchanges)

    def _latest(self, shown: Exchanges, room: int) -> int:
        if self.options.strategy == "summary" and self.covered is not None:
            # Whatever the summary does not cover yet stays too, as far as there is room.
            uncovered = sum(exchange[-1].serial > self.covered for exchange in shown)
            shown = shown[max(len(shown) - max(self.options.exchanges - 1, uncovered), 0) :]
            room = int(room * (1 - 2 * limits.SUMMARY))
        return len(fitting.latest_within(shown, room, self.count))

    def _tail(self, cut: Cut, shown: Exchanges) -> Cut:
        room = self.room - self.reserve
        share = int((self.spare - self.reserve) * limits.HISTORY_AFTER_CUT)
        tail = fitting.latest_within(shown, min(room, share), self.count)
        if tail or not shown:
            before = shown[-len(tail) - 1][0].serial if len(tail) < len(shown) else 0
            return replace(cut, exchanges=len(tail) - _stable_start(tail, before))
        # The exchange just before is the likeliest to be meant, even if it is long.
        cut, room = replace(cut, exchanges=1), int(room * limits.ONE_EXCHANGE)
        if self._cost(shown[-1:]) > room:
            each = room // (1 + sum(1 + 2 * len(turn.calls) for turn in shown[-1]))
            cut = replace(cut, result_tokens=each, word_tokens=each)
        return cut if self._cost(self._of(cut)) <= room else Cut(0)

    def summary(self, line: Line, room: int) -> list[Line]:
        """Return the summary's line, shortened to its share of `room`, if it can be made to fit."""

        def cost(one: Line) -> int:
            return self.count(*render.summary([one])) + FRAMING_TOKENS

        if self.options.strategy == "auto":
            room = min(room, int(self.spare * limits.SUMMARY))
        if cost(line) > room >= _LEAST_SUMMARY_TOKENS:
            tokens = room - cost(line.bare) - 2
            words = fitting.shortened(line.words, tokens, self.count)
            line = replace(line, source=replace(line.source, tokens=tokens), words=words)
        return [line] if line.words and cost(line) <= room else []


def _stable_start(tail: Exchanges, serial_before: int) -> int:
    """Choose where to begin, so that a prompt which knows no last cut still moves in blocks.

    Of the older half, it takes the exchange whose number passes the roundest binary number.
    """
    serials = [serial_before, *(exchange[0].serial for exchange in tail)]
    return max(
        range((len(tail) + 1) // 2),
        key=lambda place: (serials[place] ^ serials[place + 1]).bit_length(),
        default=0,
    )


def is_enough(
    options: Options, count: TokenCounter, costs: dict[int, int], turns: Sequence[Turn]
) -> bool:
    """Whether these latest turns hold all the history that a context could show.

    It is asked about ever more turns, so `costs` keeps what it has counted, by serial.
    """
    starts = [place for place, turn in enumerate(turns) if turn.role == "user"]
    if options.strategy == "window":
        return len(starts) > options.exchanges
    if len(starts) < 2:
        return False
    finished = turns[: starts[-1]]
    for turn in finished:
        if turn.serial not in costs:
            # Without results, since those may yet be shortened.
            costs[turn.serial] = count(turn.text[: 20 * options.budget]) + FRAMING_TOKENS
    most = options.budget * (limits.MOST_HISTORY if options.strategy == "auto" else 1)
    return sum(costs[turn.serial] for turn in finished) > most
