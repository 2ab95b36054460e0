"""Recall, with the reasons for each result's place."""

from dataclasses import dataclass

from fastapi import APIRouter, Request
from starlette.responses import Response

from afterword import Hit, InvalidInputError
from afterword.api import inspection
from afterword.server.inspector import below
from afterword.server.inspector.below import Reading
from afterword.server.inspector.rendering import render

router = APIRouter()
_STEP, _MOST = 10, 200
# What a signal means. One that can count either way has words for a gain, and then for a loss.
SIGNALS = {
    "words": ("Its words match the question", "Its words are far from the question’s"),
    "meaning": ("Its meaning is close", "Its meaning is far"),
    "answers": (
        "Read with any question before it, it matches",
        "Even with any question before it, it matches poorly",
    ),
    "neighbours": (
        "Read with its neighbours, it matches",
        "Even with its neighbours, it matches poorly",
    ),
    "conversation": (
        "Read with its conversation, it matches",
        "Even with its conversation, it matches poorly",
    ),
    "distinct": ("It is more specific than most", "It is more general than most"),
    "date": ("It is from the time asked about",),
    "tells_when": ("It says when",),
    "standing": ("It states a taste or a standing order",),
    "fact": ("It is a fact",),
    "newer": ("It is newer than a rival",),
    "reply": ("It answers another result",),
    "recap": ("It is from the conversation asked about",),
    "asks": ("It only asks",),
    "repeats": ("A better result says the same",),
    "same_conversation": ("Better results are from its conversation",),
    "other_speaker": ("Someone else said it",),
    "not_first_named": ("Not by the person asked about",),
    "not_from_user": ("The user did not say it",),
}


@dataclass(frozen=True, slots=True)
class Reason:
    words: str
    share: float


def reasons(hit: Hit, by_words: bool = False) -> list[Reason]:
    """Explain a hit's score. A fact has no neighbours, so its context counts as its words."""
    shares = dict(hit.explanation or {})
    if by_words:  # With no encoder, the ranker lets the words stand in for the meaning.
        shares["words"] = shares.get("words", 0) + shares.pop("meaning", 0)
    if hit.kind == "fact":
        of_words = ("words", "answers", "neighbours", "conversation")
        shares["words"] = sum(shares.pop(name, 0) for name in of_words)
    return [
        Reason(SIGNALS.get(name, (name,))[0 if share > 0 else -1], share)
        for name, share in sorted(shares.items(), key=lambda pair: -pair[1])
        if abs(share) >= 0.05
    ]


@router.get("/recall")
def recall(
    request: Request,
    scope: Reading,
    q: str = "",
    at: str = "",
    weak: bool = False,
    only: str = "",
    page: int = 1,
) -> Response:
    found, problem, number = None, None, min(max(page, 1), _MOST // _STEP)
    kind = {"facts": "fact", "messages": "message"}.get(only)
    try:
        if q.strip():
            found = scope.recall(
                q,
                limit=number * _STEP,
                at=at or None,
                kind=kind,  # type: ignore[arg-type]
                floor=not weak,
                explain=True,
            )
    except InvalidInputError as error:
        problem = str(error)
    by_words = found is not None and inspection.lacks_encoder(scope)
    hits = [(hit, reasons(hit, by_words)) for hit in list(found or ())[(number - 1) * _STEP :]]
    return render(
        request,
        scope,
        "recall",
        asked={"q": q, "at": at or None, "weak": "true" if weak else None, "only": only or None},
        found=found,
        problem=problem,
        hits=hits,
        by_words=by_words,
        below=sorted(
            {*dict(below.holding(scope, "threads")), *dict(below.holding(scope, "facts"))}
        ),
        largest=max((abs(one.share) for _, own in hits for one in own), default=1),
        number=number,
        may_have_more=len(hits) == _STEP and number * _STEP < _MOST,
    )
