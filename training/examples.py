"""Gathers the labelled threads, and turns them into windows with what each head should say."""

import json
import lzma
import random
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from afterword.models.encoder import Floats
from afterword.reader import reading, windows
from afterword.reader.labels import ANSWER, FLAGS, KINDS, NOTE, SIDES, STANCES, TRAITS
from afterword.reader.windows import Tokenize, Window
from training.labelled import Mark, Message, threads_in

FOLDER = Path(__file__).parent
Thread = list[Message]

# The label of a lone sentence says only whether it lasts.
_LASTING, _NOT_LASTING = "lasting", "fleeting"
_INTENTS = {
    "impersonal": "calculator definition spelling translate measurement_conversion fun_fact "
    "tell_joke flip_coin exchange_rate calories cook_time food_last timezone meaning_of_life",
    "chat": "greeting goodbye thank_you yes",
    "task home": "weather",
    "task allergy diet food": "meal_suggestion recipe",
    "task allergy diet food home": "restaurant_suggestion",
    "task travel": "travel_suggestion",
    "task home transport": "traffic",
    "task transport": "oil_change_when gas_type tire_change",
    "task media": "play_music",
    "past name": "user_name",
}
_FRAMINGS = {"facts": NOTE, "answers": ANSWER}
_OF_EACH_INTENT, _TAUGHT_REQUESTS = 15, 2_000


@dataclass(frozen=True, slots=True)
class Example:
    """A window's targets. A row of stances or kinds has 1 for each that is right; -1 is unknown."""

    window: Window
    message: Floats
    sentences: Floats
    tokens: Floats


def is_for_tuning(thread: Thread) -> bool:
    return zlib.crc32(thread[-1].text.encode()) % 16 == 0


def threads(data: Path) -> list[Thread]:
    found = []
    for file in sorted((FOLDER / "chats").glob("*.txt")):
        framing = _FRAMINGS.get(file.stem.partition("_")[0])
        opening = [Message("user", framing)] if framing else []
        for thread in threads_in(file):
            said = [one for one in thread if one.role == "user"]
            found += [[*opening, *said]] if said else []
    return [*found, *_sharegpt(data), *_everyday(data)]


def lone_sentences() -> list[Thread]:
    files = sorted((FOLDER / "statements").glob("*.tsv"))
    rows = (line.split("\t") for file in files for line in file.read_text("utf-8").splitlines())
    stances = {"none": _NOT_LASTING}
    return [
        [Message("user", text, (), (Mark(0, len(text), (stances.get(label, _LASTING),)),))]
        for label, text in rows
    ]


def taught(given: Sequence[Thread], data: Path) -> Iterator[Thread]:
    """Yield more for the word model, which knows no word that it has not seen.

    Each lasting mark comes again as a message by itself. The network labels what has no labels.
    """
    read = reading.by_network().read

    def likely(chances: Mapping[Any, float]) -> list[str]:
        return [name for name, chance in chances.items() if chance >= 0.5]

    def labelled(text: str, marks: Sequence[tuple[str, ...]]) -> Thread:
        labels = (read(text).kind, *likely(read(text).sides))
        return [Message("user", text, labels, tuple(Mark(0, len(text), one) for one in marks))]

    for message in (one for thread in given for one in thread):
        for mark in (one for one in message.marks if one.labels[0] in ("own", "order")):
            if len(text := message.text[mark.start : mark.stop]) < min(len(message.text), 100):
                yield [Message("user", text, (), (Mark(0, len(text), mark.labels),))]
    for (lone,) in lone_sentences():
        if lone.marks[0].labels == (_NOT_LASTING,) or not (said := read(lone.text).sentences):
            yield labelled(lone.text, [lone.marks[0].labels])
        else:
            best = max(said, key=lambda one: one.stances["own"] + one.stances["order"])
            stance = max(("own", "order"), key=best.stances.__getitem__)
            yield labelled(lone.text, [(stance, *likely(best.sides), *likely(best.flags))])
    requests = [text for some in _requests(data).values() for text in some]
    yield from (labelled(text, ()) for text in random.Random(0).sample(requests, _TAUGHT_REQUESTS))


def _sharegpt(data: Path) -> Iterator[Thread]:
    labelled = map(json.loads, (FOLDER / "sharegpt.jsonl").read_text("utf-8").splitlines())
    wanted = {one["thread"]: one["messages"] for one in labelled}
    with lzma.open(data / "longmemeval" / "dev.jsonl.xz", "rt", encoding="utf-8") as lines:
        for entry in map(json.loads, lines):
            for id, turns in zip(
                entry["haystack_session_ids"], entry["haystack_sessions"], strict=True
            ):
                said = [one["content"] for one in turns if one["role"] == "user"]
                if messages := wanted.pop(id, None):
                    yield [
                        Message(
                            "user",
                            text[:900],
                            tuple(one["labels"]),
                            tuple(Mark(*span, tuple(to.split())) for *span, to in one["marks"]),
                        )
                        for text, one in zip(filter(str.strip, said), messages, strict=False)
                    ]


def _requests(data: Path) -> dict[str, list[str]]:
    texts = defaultdict(list)
    with lzma.open(data / "requests" / "everyday.jsonl.xz", "rt", encoding="utf-8") as lines:
        for one in map(json.loads, lines):
            texts[one["intent"]].append(one["text"])
    return texts


def _everyday(data: Path) -> Iterator[Thread]:
    texts = _requests(data)
    for labels, intents in _INTENTS.items():
        for intent in intents.split():
            for text in random.Random(0).sample(texts[intent], _OF_EACH_INTENT):
                yield [Message("user", text, tuple(labels.split()))]


def varied(given: Sequence[Thread], chance: random.Random) -> Iterator[Thread]:
    """Put some threads after other people's, as a message that changes the subject would come."""
    plain = [
        thread
        for thread in given
        if thread[0].labels
        and not any(mark.labels[0] in ("played", "once") for mark in thread[0].marks)
        and not any("follows" in one.labels and one.marks for one in thread)
    ]
    for thread in given:
        stands_alone = thread[0].text not in (NOTE, ANSWER) and "follows" not in thread[0].labels
        before = chance.choice(plain)[: chance.choice((1, 2))]
        is_moved = stands_alone and chance.random() < (0.45 if len(thread) == 1 else 0.1)
        yield [*(replace(one, labels=(), marks=()) for one in before * is_moved), *thread]


def of(thread: Thread, tokenize: Tokenize) -> Iterator[Example]:
    for place, message in enumerate(thread):
        if not (message.labels or message.marks):
            continue
        earlier = [one.text for one in (*thread[:place][:1], *thread[1:place][-1:])]
        cut = windows.cut(message.text, earlier, tokenize)
        for window in cut:
            is_asked = message.labels and any(window is one for one in (cut[0], cut[-1]))
            whole = _row([*KINDS, *TRAITS, *SIDES], message.labels)
            each = [_sentence(message, span) for span, _ in window.sentences]
            yield Example(
                window,
                whole if is_asked else whole * 0 - 1,
                np.array(each),
                _tokens(message, window),
            )


def _row(names: Sequence[str], labels: Sequence[str]) -> Floats:
    return np.array([one in labels for one in names], np.float32)


def _sentence(message: Message, span: tuple[int, int]) -> Floats:
    def overlap(mark: Mark) -> int:
        return min(mark.stop, span[1]) - max(mark.start, span[0])

    marks = [one for one in message.marks if overlap(one) > 2]
    lasting = [one for one in marks if one.labels[0] in ("own", "order", "decision", "forget")]
    marks = sorted(lasting or marks, key=overlap, reverse=True)
    stance = marks[0].labels[0] if marks else "said"
    details = _row([*SIDES, *FLAGS], [label for one in marks for label in one.labels[1:]])
    if stance in (_LASTING, _NOT_LASTING):
        lasts = _row(STANCES, ("own", "order"))
        return np.concatenate([lasts if stance == _LASTING else 1 - lasts, details * 0 - 1])
    # Sides are given for the user's own life only, and nobody marked what is private in a paste.
    if stance not in ("own", "order", "other") and not details[: len(SIDES)].any():
        details[: len(SIDES) + (stance == "pasted")] = -1
    # Many an instruction for one task was left unmarked.
    right = [stance] if marks else ["said", "once"]
    return np.concatenate([_row(STANCES, right), details])


def _tokens(message: Message, window: Window) -> Floats:
    targets = np.full((len(window.ids), 2), -1, np.float32)
    lasting = [one for one in message.marks if one.labels[0] in ("own", "order", "decision")]
    telling = [
        span
        for span, _ in window.sentences
        if any(one.start < span[1] and span[0] < one.stop for one in lasting)
    ]
    has_subject = message.labels[:1] in (("course",), ("mentions",), ("forget",))
    for (start, stop), at in window.words:
        if any(first <= start < last for first, last in telling):
            targets[at, 0] = any(one.start < stop and start < one.stop for one in lasting)
        if has_subject:
            targets[at, 1] = any(first < stop and start < last for first, last in message.subject)
    return targets
