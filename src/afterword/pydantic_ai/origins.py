"""Tells what was said in a run from what was made up, by where each piece came from.

A piece was said if the log has it, or if the run's own graph made it: the prompt, a response or a
tool's result. Whatever else appears in the history, such as a summary, is sent and never logged.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from pydantic_ai.messages import (
    CompactionPart,
    ModelMessage,
    ModelRequestPart,
    SystemPromptPart,
    UserPromptPart,
)

from afterword.pydantic_ai.pieces import Piece, pieces_of, rewritten_by

# Any other part that turns up in a request is one of Pydantic AI's own records of the step.
_WORDS = (UserPromptPart, SystemPromptPart, CompactionPart)


class Origins:
    """Follows one run. A piece's `key` names it in the history, and its `id` in the log."""

    def __init__(self, logged: Mapping[str, Piece], history: Sequence[ModelMessage]) -> None:
        self._said = dict(logged)
        # What is not recorded yet, in order and by id.
        self._waiting: dict[str, Piece] = {}
        # The ids of all that the run has made, recorded or not.
        self.made: set[str] = set()
        self._last = {piece.key: piece for piece in pieces_of(history)}
        self._users: list[ModelRequestPart] = []

    def adopt(self) -> None:
        """Treat the caller's own history as said, from where the log ends.

        The log only grows, so what it lacks before that was made up, or has been removed since.
        """
        given = list(self._last.values())
        end = max((at for at, one in enumerate(given) if one.key in self._said), default=-1)
        for at, piece in enumerate(given):
            self._said.setdefault(piece.key, replace(piece, is_fixed=at < end))

    def from_user(self, parts: Iterable[ModelRequestPart]) -> None:
        """Note the user's words. Pydantic AI puts what a tool shows in the same kind of part."""
        self._users += parts

    def produced(self, history: Sequence[ModelMessage]) -> None:
        """Note what the graph has appended since the history was last seen."""
        pieces = pieces_of(history)
        end = max((at for at, one in enumerate(pieces) if one.key in self._last), default=-1)
        for piece in pieces[end + 1 :]:
            if piece.key not in self._said:
                self._expect(piece)
        self._last = {piece.key: piece for piece in pieces}

    def processed(self, history: Sequence[ModelMessage]) -> None:
        """Follow each piece through the history processors, which may have built it anew."""
        now = {piece.key: piece for piece in pieces_of(history)}
        strangers = [
            one for key, one in now.items() if key not in self._said and key not in self._last
        ]
        gone = [one for key, one in self._last.items() if key in self._said and key not in now]
        for old in reversed(gone if strangers else ()):
            if (new := self._stand_in(old, strangers, history[-1])) is not None:
                self._said[strangers.pop(new).key] = self._said[old.key]
        for piece in strangers:
            is_record = piece.message is history[-1] and not isinstance(piece.part, _WORDS)
            if is_record or self._is_users(piece):
                self._expect(piece)
        self._last = now

    def _stand_in(self, old: Piece, strangers: list[Piece], request: ModelMessage) -> int | None:
        """Find what took a piece's place: its copy, or for a new one the last of its kind."""
        places = range(len(strangers) - 1, -1, -1)
        alike = [at for at in places if strangers[at].kind == old.kind]
        words = old.readable()["content"]
        copy = next((at for at in alike if strangers[at].readable()["content"] == words), None)
        if copy is not None or self._said[old.key].id not in self._waiting:
            return copy
        is_prompt = isinstance(old.part, UserPromptPart)
        return next((at for at in alike if strangers[at].message is request or not is_prompt), None)

    def _is_users(self, piece: Piece) -> bool:
        return any(piece.part is one for one in self._users)

    def _expect(self, piece: Piece) -> None:
        if isinstance(piece.part, UserPromptPart):
            piece = replace(piece, role="user" if self._is_users(piece) else "tool")
        self._said[piece.key] = self._waiting[piece.id] = piece
        self.made.add(piece.id)

    def retried(self, failed: Sequence[Piece]) -> None:
        """Treat a prompt that repeats a failed run's as that logged message, and not a new one.

        A system prompt goes by its place, since the function that writes it may say something new.
        """
        left = [one for one in failed if not rewritten_by(one.part)]
        for piece in self.named(self._last.values()):
            if piece.id not in self._waiting or rewritten_by(piece.part):
                continue
            alike = (
                at
                for at, one in enumerate(left)
                if one.role == piece.role == "system" or one.readable() == piece.readable()
            )
            if (place := next(alike, None)) is not None:
                earlier = left.pop(place)
                del self._waiting[piece.id]
                self._said[piece.key] = earlier
                # So it has the logged message's key in any history that the caller keeps.
                piece.part.timestamp = earlier.part.timestamp  # type: ignore[union-attr]

    def named(self, pieces: Iterable[Piece]) -> list[Piece]:
        """Give pieces their ids and authors. One that was made up has no id, and is no user's."""
        return [
            replace(piece, id=known.id, role=known.role, is_fixed=known.is_fixed)
            if (known := self._said.get(piece.key))
            else replace(piece, id="", role="tool" if piece.role == "user" else piece.role)
            for piece in pieces
        ]

    def to_record(self, *, roles: Sequence[str] = ()) -> list[Piece]:
        """Return what was said, as the processors left it, with any new piece that they dropped.

        If `roles` are given, new pieces of other roles are left out.
        """
        present = {one.id: one for one in self.named(self._last.values()) if one.id}
        new = [present.pop(id, piece) for id, piece in self._waiting.items()]
        self._waiting = {}
        return [*present.values(), *(one for one in new if not roles or one.role in roles)]
