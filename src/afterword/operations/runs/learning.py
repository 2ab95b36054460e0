"""Makes episodes of an agent's runs, in the transaction that logs their end.

A run is a user's request with all that was done for it, over as many exchanges as follow on.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice

from afterword.base import message_formats
from afterword.core import Core
from afterword.errors import NotFoundError
from afterword.kinds.episodes import recording
from afterword.kinds.episodes.recording import REMEDIES, RUNS
from afterword.kinds.profile import topics
from afterword.kinds.threads import quoting
from afterword.operations.context import fitting, parsing
from afterword.operations.context.turns import Turn
from afterword.operations.removal.replies import is_answer
from afterword.operations.runs import lessons, proposals
from afterword.operations.runs.calls import Made, brief, made_in
from afterword.operations.runs.lessons import FAILED, WORKED, Retry
from afterword.recall.conversations import PAUSE
from afterword.records import Episode, Source
from afterword.storage import addresses
from afterword.storage.rows import EpisodeRow, MessageRow, StatementRow
from afterword.storage.tables import episodes, markers, passages, statements, threads, withheld
from afterword.storage.transaction import Transaction

# A run that goes on teaches its lessons after every so many messages, from the latest few.
_EVERY, _RECENT = 32, 96
# A user's message in another block of this many messages begins another run, which bounds the work.
_BLOCK, _MOST_READ = 256, 10_000
_LONGEST_TASK, _MOST_STEPS, _MOST_FAILURES = 500, 30, 3
_MAY_FOLLOW = 0.1
_UNREPORTED = "not reported"


@dataclass(frozen=True, slots=True)
class _Window:
    """A thread's latest messages, their turns, and the failed calls that were made again."""

    rows: Mapping[int, MessageRow]
    turns: Sequence[Turn]
    retries: Sequence[Retry]


def after_addition(core: Core, transaction: Transaction, new: Sequence[MessageRow]) -> None:
    """Learn from new messages if they end a run that used tools, or carry a long one on."""
    first, last = new[0].serial, new[-1].serial
    bodies = [json.loads(row.body) for row in new]
    has_ended = any(map(is_answer, bodies))
    if has_ended and message_formats.view(bodies[0]).voice != "user":
        # Reasoning may stand between the last result and the answer.
        bodies += [json.loads(row.body) for row in threads.before(transaction, first, 2)]
    if not any(map(message_formats.answered, bodies)):
        return
    if has_ended:
        learn(core, transaction, first, last)
    elif last // _EVERY > (first - 1) // _EVERY:
        window = _window([*threads.before(transaction, first, _RECENT), *new])
        _keep_lessons(core, transaction, window, window.retries)


def learn(core: Core, transaction: Transaction, first: int, last: int) -> None:
    """Keep the runs that these messages belong to, and their lessons."""
    window, runs = _read(transaction, first, last)
    _keep_lessons(core, transaction, window, window.retries)
    for run in (one for one in runs if one[-1].serial >= first or one is runs[-1]):
        if any(not message_formats.is_own_tool(call.name) for one in run for call in one.calls):
            _keep_run(transaction, window, run, None)


def report(
    core: Core, transaction: Transaction, name: str, worked: bool, note: str | None
) -> Episode | None:
    """Give a thread's latest run its outcome. Returns its episode, unless it is withheld."""
    thread = threads.find(transaction, name)
    last = addresses.message_serial(thread.number, thread.last_place) if thread else 0
    window, runs = _read(transaction, last, last)
    answered = [run for run in runs if any(one.role == "assistant" for one in run)]
    if not answered:
        raise NotFoundError(f"The thread {name!r} has no answer or tool call to report on.")
    _keep_lessons(core, transaction, window, window.retries)
    # Thanks after the work may have begun a run of its own.
    run = next((one for one in answered[-2:][::-1] if _task(transaction, one)), answered[-1])
    if not worked:
        # What got past an error in a run that went wrong is told only with that warning.
        own = [one for one in window.retries if run[0].serial <= one.first.serial <= run[-1].serial]
        _keep_lessons(core, transaction, window, own, is_rejected=True)
    row = _keep_run(transaction, window, run, (worked, note))
    return row and recording.to_episode(transaction, row, transaction.zone)


def unlearn(transaction: Transaction, reworded: Iterable[int]) -> None:
    """Drop what quotes messages whose words have been revised."""
    for row in episodes.made_from(transaction, [(one, one) for one in reworded]):
        if row.name in (RUNS, REMEDIES):
            episodes.remove(transaction, row.serial)
            passages.remove(transaction, row.serial, row.serial)


def _window(rows: Sequence[MessageRow]) -> _Window:
    turns = parsing.turns([(row.serial, quoting.blanked(json.loads(row.body))) for row in rows])
    return _Window({row.serial: row for row in rows}, turns, list(lessons.retries(turns)))


def _read(transaction: Transaction, first: int, last: int) -> tuple[_Window, list[list[Turn]]]:
    """Read from the beginning of the run that holds `first`, and cut what is read into runs."""
    rows, block = list[MessageRow](), None
    for row in islice(threads.backwards_from(transaction, first + 1), _MOST_READ):
        if block is not None and row.serial // _BLOCK < block and len(rows) >= _RECENT:
            break
        rows.append(row)
        if block is None and message_formats.view(json.loads(row.body)).voice == "user":
            block = row.serial // _BLOCK
    window = _window([*reversed(rows), *threads.between(transaction, first + 1, last)])
    exchanges = [one for one in fitting.exchanges(window.turns) if one[0].role == "user"]
    read = statements.wholes(transaction, [one[0].serial for one in exchanges])
    runs: list[list[Turn]] = []
    for one in exchanges:
        if not runs or not _goes_on(window, runs[-1], one[0], read.get(one[0].serial)):
            runs.append([])
        runs[-1] += one
    return window, runs


def _goes_on(
    window: _Window, run: Sequence[Turn], message: Turn, read: StatementRow | None
) -> bool:
    """Whether a user's message answers a question of a run, corrects it or follows on from it."""
    pause = window.rows[message.serial].at - window.rows[run[-1].serial].at
    if pause > PAUSE or message.serial // _BLOCK != run[0].serial // _BLOCK:
        return False
    if run[-1].calls or run[-1].role == "user" or not (read and read.grade):
        return True
    chances = topics.unpacked(read.chances)
    # After work was done, "Anything else?" may well be answered with a new task.
    if "?" in run[-1].text and (
        chances.get("follows", 0) >= _MAY_FOLLOW or not any(one.calls for one in run)
    ):
        return True
    return read.topic == "chat" or max(chances.get(one, 0) for one in ("follows", "agrees")) >= 0.5


def _task(transaction: Transaction, run: Sequence[Turn]) -> Turn | None:
    """Return the run's first message that is more than a greeting."""
    said = [one for one in run if one.role == "user" and one.text.strip()]
    read = statements.wholes(transaction, [one.serial for one in said])
    return next(
        (one for one in said if one.serial not in read or read[one.serial].topic != "chat"), None
    )


def _keep_lessons(
    core: Core,
    transaction: Transaction,
    window: _Window,
    retries: Sequence[Retry],
    *,
    is_rejected: bool = False,
) -> None:
    for one in retries:
        row = window.rows[one.first.serial]
        quoted = (one.first, *one.between, one.last)
        fields = {
            "input": one.first.signature,
            "output": one.calls,
            "outcome": FAILED if one.last.failed else WORKED,
        }
        # A loop that fails again and again is one attempt, and not a hundred.
        name = [row.thread_name, row.serial // _BLOCK, one.first.signature, one.changed]
        metadata = one.way | ({"rejected": True} if is_rejected else {})
        new = recording.checked(REMEDIES, fields, row.at, metadata, _id(name))
        known = episodes.by_id(transaction, new.id)
        if known and one.last.failed:
            continue
        if known and json.loads(known.body)["outcome"] == WORKED and not is_rejected:
            continue
        new = replace(new, team=lessons.team_of(transaction))
        if _keep(transaction, window, new, _serials(quoted)):
            proposals.enqueue(core, transaction)


def _keep_run(
    transaction: Transaction,
    window: _Window,
    run: Sequence[Turn],
    reported: tuple[bool, str | None] | None,
) -> EpisodeRow | None:
    opening, task = window.rows[run[0].serial], _task(transaction, run) or run[0]
    id = _id([opening.thread_name, opening.id])
    known = episodes.by_id(transaction, id)
    if known and not reported:
        # A report stands until the agent has done more.
        if json.loads(known.metadata or "{}").get("until") == _last_call(run):
            return known
        # Only another report undoes a bad one.
        if (body := json.loads(known.body)).get("outcome") == FAILED:
            reported = False, body.get("feedback")
    calls = [one for one in made_in(run) if not message_formats.is_own_tool(one.tool)]
    failures = list({one.signature: one for one in calls[::-1] if one.failed}.values())[::-1]
    mended = {one.first.signature: one for one in window.retries if not one.last.failed}
    lines, quoted = [], list[Made]()
    for one in failures[:_MOST_FAILURES]:
        line = f"{one.tool} failed: {one.gist}"
        quoted.append(one)
        if fix := mended.get(one.signature):
            line += f" Then this worked: {fix.calls}"
            quoted += [*fix.between, fix.last]
        lines.append(line)
    answer = next((one for one in reversed(run) if one.role == "assistant"), run[-1])
    output = "\n".join([_steps(calls), *lines]) if calls else brief(answer.text, _LONGEST_TASK)
    worked, note = reported or (None, None)
    fields = {
        "input": brief(task.text, _LONGEST_TASK) or "…",
        "output": output,
        "outcome": _UNREPORTED if worked is None else WORKED if worked else FAILED,
        "feedback": note,
    }
    unmended = sum(one.signature not in mended for one in failures)
    metadata = {"calls": len(calls), "unmended": unmended, "until": _last_call(run)}
    new = recording.checked(RUNS, fields, opening.at, metadata, id)
    said = [one.serial for one in run if one.role == "user" or (one is answer and not calls)]
    return _keep(transaction, window, new, [*said, *_serials(quoted)])


def _last_call(run: Sequence[Turn]) -> int:
    return max((addresses.place_of(one.serial) for one in run if one.calls), default=0)


def _steps(calls: Sequence[Made]) -> str:
    runs = [(tool, len(list(each))) for tool, each in groupby(one.tool for one in calls)]
    names = [tool if number == 1 else f"{tool} ({number} times)" for tool, number in runs]
    if len(names) > _MOST_STEPS:
        names[_MOST_STEPS // 2 : -_MOST_STEPS // 2] = ["…"]
    return f"Called {', '.join(names)}"


def _serials(calls: Iterable[Made]) -> list[int]:
    return [serial for one in calls for serial in (one.serial, one.reply_serial)]


def _id(name: object) -> str:
    return hashlib.sha256(json.dumps(name).encode()).hexdigest()[:16]


def _keep(
    transaction: Transaction, window: _Window, new: recording.NewEpisode, serials: Sequence[int]
) -> EpisodeRow | None:
    """Store an episode in place of its earlier form, unless it is withheld or was forgotten."""
    hidden, known = withheld.stretches(transaction), episodes.by_id(transaction, new.id)
    if any(addresses.is_within(one, hidden) for one in serials):
        return None
    if markers.present(transaction, [markers.marker(new.id)]):
        return None
    if known and known.digest == recording.digest(json.loads(new.body)["input"]):
        cited = json.dumps(sorted(set(serials)))
        episodes.change(
            transaction, known.serial, body=new.body, metadata=new.metadata, sources=cited
        )
    else:
        if known:
            episodes.remove(transaction, known.serial)
            passages.remove(transaction, known.serial, known.serial)
        rows = map(window.rows.__getitem__, set(serials))
        sources = tuple(Source(thread=row.thread_name, id=row.id) for row in rows)
        recording.add(transaction, replace(new, sources=sources))
    return episodes.by_id(transaction, new.id)
