"""A named set of past cases."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from afterword.base import paths, validation
from afterword.base.observing import observed
from afterword.base.validation import When
from afterword.core import ScopeHandle
from afterword.errors import NotFoundError
from afterword.kinds.episodes import lookup, recording
from afterword.records import Episode, Examples, Message, Prediction, Source
from afterword.storage.tables import episodes, threads


@observed("episodes", quiet="all")
class Episodes:
    """A named set of past cases, from `Scope.episodes`. It includes inherited episodes."""

    def __init__(self, scope: ScopeHandle, name: str) -> None:
        self._scope = scope
        self._name = validation.name(name, "The name of a set of episodes")

    def __repr__(self) -> str:
        return f"<Episodes {self._name!r} in {paths.describe(self._scope.labels)}>"

    @property
    def name(self) -> str:
        """The set's name."""
        return self._name

    def add(
        self,
        input: Any,
        output: Any,
        *,
        reasoning: str | None = None,
        outcome: str | None = None,
        feedback: str | None = None,
        at: When | None = None,
        metadata: Mapping[str, Any] | None = None,
        sources: Iterable[Message | Source] = (),
    ) -> Episode:
        """Keep a case, and return it. A later episode with the same input corrects this one.

        If both have an `outcome`, they are two attempts, and `similar` shows both.

        Args:
            input: What had to be handled, as text or JSON.
            output: How it was handled, as text or JSON.
            reasoning: Why that output was chosen.
            outcome: What came of it.
            feedback: What a person said about it.
            at: When it happened; by default, now.
            metadata: JSON to keep with it.
            sources: The messages that it comes from. Forgetting one forgets the episode too.

        Raises:
            InvalidInputError: The output is missing.
            NotFoundError: One of the `sources` does not exist.
        """
        fields = {
            "input": input,
            "output": output,
            "reasoning": reasoning,
            "outcome": outcome,
            "feedback": feedback,
        }
        case = self._scope.core.storable(recording.checked(self._name, fields, at, metadata))
        case = replace(case, sources=validation.sources(sources))
        with self._scope.writing_text() as transaction:
            threads.cited(transaction, case.sources, required=True)
            recording.add(transaction, case)
            row = recording.find_own(transaction, case.id)
            return recording.to_episode(transaction, row, transaction.zone)

    def similar(self, input: Any, *, limit: int = 3) -> Examples:
        """Find past cases like a new one, leaving out unrelated ones and near-repeats.

        Args:
            input: The new case, as text or JSON.
            limit: The most episodes to return.

        Returns:
            The episodes, best first. As a string, they are ready for a few-shot prompt.
        """
        return lookup.similar(self._scope, self._name, input, validation.count(limit, "`limit`"))

    def predict(self, input: Any) -> Prediction:
        """Predict the output for a new case, where outputs are labels. It needs no LLM.

        Args:
            input: The new case, as text or JSON.
        """
        return lookup.predict(self._scope, self._name, input)

    def all(self) -> list[Episode]:
        """List this scope's episodes, retired ones too, and then the inherited ones in use.

        Each scope's come oldest first.
        """
        with self._scope.reading() as transaction:
            return [
                recording.to_episode(source, row, transaction.zone)
                for source in recording.holders(transaction, self._name)
                for row in reversed(episodes.newest(source, self._name, None))
                if source.key == transaction.key or not row.retired
            ]

    def retire(self, episode: str | Episode) -> None:
        """Stop using an episode for examples and predictions. `restore` brings it back.

        Args:
            episode: The episode or its id.

        Raises:
            NotFoundError: No episode of this set has that id.
            InvalidInputError: The episode is inherited.
        """
        self._set_retired(episode, True)

    def restore(self, episode: str | Episode) -> None:
        """Use a retired episode again.

        Args:
            episode: The episode or its id.

        Raises:
            NotFoundError: No episode of this set has that id.
            InvalidInputError: The episode is inherited.
        """
        self._set_retired(episode, False)

    def _set_retired(self, episode: str | Episode, retired: bool) -> None:
        id = episode.id if isinstance(episode, Episode) else validation.name(episode, "An id")
        with self._scope.writing() as transaction:
            if (row := recording.find_own(transaction, id)).name != self._name:
                raise NotFoundError(f"That episode is in {row.name!r}, and not in {self._name!r}.")
            episodes.set_retired(transaction, row.serial, retired)
