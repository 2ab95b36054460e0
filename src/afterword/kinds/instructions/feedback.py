"""Turns feedback into a version of each part that it concerns, at once or as a job."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import timedelta

import numpy as np

from afterword.base import message_formats, paths, validation
from afterword.base.language.claims import content
from afterword.core import Core, ScopeHandle
from afterword.errors import NotFoundError
from afterword.jobs import queue
from afterword.jobs.queue import Lease, Schedule, SupersededError
from afterword.kinds.instructions import edits
from afterword.kinds.instructions.versions import Part, Why
from afterword.models.chat import Meter
from afterword.records import InstructionVersion
from afterword.storage.rows import MessageRow
from afterword.storage.tables import instructions, threads
from afterword.storage.transaction import Transaction

# Feedback that was given where there is a model waits for a worker that has one.
JOB, MODEL_JOB = "feedback", "revise"
GENERAL = "general"
_CONVERSATION_MESSAGES, _MESSAGE_CHARACTERS = 8, 600
_AT_ONCE = Schedule(timedelta(), timedelta())


@dataclass(frozen=True, slots=True, kw_only=True)
class Feedback:
    """All that a worker in another process needs, the defaults in code included."""

    text: str
    part: str | None
    thread: str | None
    review: bool
    by: str
    defaults: Mapping[str, str]
    also: Sequence[Sequence[str]]
    # The first and last serial of the messages that the text itself was made from.
    about: Sequence[int] = ()
    needs_model: bool = False
    # False if a program wrote the text to describe what happened, so that it is no rule itself.
    verbatim: bool = True


def give(scope: ScopeHandle, feedback: Feedback, *, background: bool) -> list[InstructionVersion]:
    text = validation.text(feedback.text, "Feedback")
    validation.within_limit(text, edits.MAX_RULE_CHARACTERS, "The feedback")
    feedback = replace(feedback, text=scope.core.storable(feedback.text))
    with scope.reading() as transaction:
        if feedback.thread is not None and threads.find(transaction, feedback.thread) is None:
            raise NotFoundError(
                f"There is no thread {feedback.thread!r} in {paths.describe(scope.labels)}."
            )
    if not background:
        return _learn(scope, feedback, lambda _: None)
    with scope.writing() as transaction:
        enqueue(scope.core, transaction, feedback)
    scope.core.wake()
    return []


def enqueue(core: Core, transaction: Transaction, feedback: Feedback) -> None:
    text = core.storable(feedback.text)
    feedback = replace(feedback, text=text, needs_model=core.model is not None)
    instructions.add_feedback(transaction, json.dumps(asdict(feedback), ensure_ascii=False))
    queue.enqueue(transaction, MODEL_JOB if core.model else JOB, 0, _AT_ONCE)


def withdraw(transaction: Transaction, first_serial: int, last_serial: int) -> None:
    """Drop the waiting feedback that was made from these messages."""
    for row in instructions.waiting_feedback(transaction):
        about = Feedback(**json.loads(row.body)).about
        if about and about[0] <= last_serial and first_serial <= about[-1]:
            instructions.remove_feedback(transaction, row.serial)


def run_job(core: Core, lease: Lease) -> None:
    """Learn from one piece of waiting feedback, and queue the job again if more is waiting.

    Taking one piece a run lets a caller count what each costs.
    """
    with core.database.reading(lease.labels) as transaction:
        rows = instructions.waiting_feedback(transaction)
    waiting = [(row.serial, Feedback(**json.loads(row.body))) for row in rows]
    waiting = [one for one in waiting if one[1].needs_model == (lease.job.kind == MODEL_JOB)]

    def take(transaction: Transaction) -> None:
        lease.check(transaction)
        if not instructions.remove_feedback(transaction, waiting[0][0]):
            raise SupersededError
        if len(waiting) > 1:
            queue.enqueue(transaction, lease.job.kind, 0, _AT_ONCE)

    if waiting:
        also = tuple(map(tuple, waiting[0][1].also))
        _learn(ScopeHandle(core, lease.labels, also), waiting[0][1], take)


def _learn(
    scope: ScopeHandle, feedback: Feedback, guard: Callable[[Transaction], None]
) -> list[InstructionVersion]:
    core, text, model = scope.core, feedback.text, scope.core.model

    def part(transaction: Transaction, name: str) -> Part:
        return Part(transaction, name, feedback.defaults.get(name, ""))

    while True:
        with scope.reading() as transaction:
            names = [feedback.part] if feedback.part else part_names(transaction, feedback.defaults)
            rules = {name: part(transaction, name).merged() for name in names or [GENERAL]}
            rows = _conversation(transaction, feedback.thread if model else None)
            meter = core.meter(transaction)
        views = (message_formats.view(json.loads(row.body)) for row in rows)
        shown = "\n".join(
            f"{one.voice}: {one.text[:_MESSAGE_CHARACTERS]}"
            for one in views
            if one.voice in ("user", "assistant")
        )
        texts = {name: "\n".join(rule.text for rule in listed) for name, listed in rules.items()}
        proposed = {
            name: edits.propose(model, rules[name], text, shown, meter) if model else None
            for name in _concerned(core, texts, text, meter)
        }
        by = f"model:{model.name}" if model else feedback.by
        with scope.writing() as transaction:
            # If a message that the model read has been forgotten meanwhile, it is asked again.
            now = threads.by_serials(transaction, [row.serial for row in rows])
            now = threads.not_withheld(transaction, now)
            if {row.serial: row.digest for row in now} != {row.serial: row.digest for row in rows}:
                continue
            guard(transaction)
            made = []
            for name, answer in proposed.items():
                removed, added = edits.checked(answer, rules[name], text, shown, feedback.verbatim)
                if not (removed or added):
                    continue
                drawn = [row.serial for row in rows] if edits.draws_on(shown, text, added) else []
                read = (min(span), max(span)) if (span := [*drawn, *feedback.about]) else None
                why = Why("learn", by, text, read)
                made.append(part(transaction, name).learn(removed, added, why, feedback.review))
            return made


def part_names(transaction: Transaction, defaults: Mapping[str, str]) -> list[str]:
    stored = {name for source in transaction.visible() for name in instructions.names(source)}
    return [*defaults, *sorted(stored.difference(defaults))]


def _conversation(transaction: Transaction, name: str | None) -> Sequence[MessageRow]:
    thread = None if name is None else threads.find(transaction, name)
    rows = threads.latest(transaction, thread.number, _CONVERSATION_MESSAGES) if thread else ()
    return threads.not_withheld(transaction, rows)


def _concerned(core: Core, parts: dict[str, str], feedback: str, meter: Meter) -> list[str]:
    """Return the names of the parts that the feedback concerns.

    The model chooses. Without one, the part that is nearest in words and meaning is taken.
    """
    if len(parts) == 1:
        return list(parts)
    if core.model and (named := edits.route(core.model, parts, feedback, meter)):
        return named
    described = [f"{name}: {text[:2000]}" for name, text in parts.items()]
    words = content(feedback)
    scores = np.array([len(words & content(one)) / max(len(words), 1) / 2 for one in described])
    if encoded := core.encoding.texts([feedback, *described]):
        scores += np.array([one.vector @ encoded[0].vector for one in encoded[1:]])
    return [list(parts)[int(scores.argmax())]]
