"""Memory for the nodes of any graph."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, SystemMessage
from langchain_core.runnables import RunnableConfig

from afterword.agent.corrections import Correction
from afterword.agent.prompt import DEFAULT_EPISODES, checked_options
from afterword.api.aio import twin
from afterword.api.handles import Home
from afterword.api.scope import Scope
from afterword.langchain import scoping
from afterword.langchain.runs import Runs


class GraphMemory:
    """Memory for the nodes of a hand-built graph: it records messages and builds the context.

    A run names its scope as `scope` in its context or in `configurable`.

    Args:
        memory: A `Memory`, or a scope. Runs default to that scope, and must stay within it.
        budget: The most tokens for the whole context. By default it is 16,000, or more if the
            system message and the user's message need it.
        recall_budget: The part of the budget for recalled memories and similar episodes.
        episodes: The sets of episodes to take similar cases from, by name.
        instructions: The parts of the stored instructions to send, by name; by default, all.
        also: Further scopes to read, such as the agent's own.
        record: With False nothing is recorded. Use that if the agent's "user" is another model.
        profile: Whether to send the user's profile, such as their preferences, unasked.
    """

    def __init__(
        self,
        memory: Home,
        *,
        budget: int | None = None,
        recall_budget: int = 1_000,
        episodes: Iterable[str] = DEFAULT_EPISODES,
        instructions: Iterable[str] | None = None,
        also: Iterable[Scope | Sequence[str]] = (),
        record: bool = True,
        profile: bool = True,
    ) -> None:
        options = checked_options(budget, recall_budget, episodes, instructions, profile)
        self._runs = Runs(memory, also, options, records=record)

    def scope(self, config: RunnableConfig | None = None) -> Scope:
        """Get the run's scope, to use the rest of the API from a node.

        It is the one that the run names, or after a resume the one that owns its thread.

        Args:
            config: The run's config. Inside a node it can be left out.

        Raises:
            InvalidInputError: The run names no scope, or its thread belongs to another.
        """
        return Scope(scoping.resolve(self._runs.base, scoping.settings(config)))

    def context(
        self,
        messages: Sequence[Any],
        *,
        system: str | SystemMessage | None = None,
        config: RunnableConfig | None = None,
    ) -> list[BaseMessage]:
        """Record the state's messages, and build what to send to the model.

        Args:
            messages: All of the state's messages. They are not changed.
            system: Your system message, which the instructions and pinned facts join.
            config: The run's config. Inside a node it can be left out.

        Returns:
            The system message, what is remembered and the latest messages, within the budget.

        Raises:
            InvalidInputError: The run names no scope, or the budget is too small.
        """
        recorded = self._runs.record(messages, config)
        return self._runs.context(recorded, recorded.messages, system)

    def record(self, messages: Sequence[Any], *, config: RunnableConfig | None = None) -> None:
        """Record the new and changed messages, and schedule learning.

        Args:
            messages: All of the state's messages, not only the new ones.
            config: The run's config. Inside a node it can be left out.

        Raises:
            InvalidInputError: The run names no scope, or its thread belongs to another.
        """
        self._runs.record(messages, config)

    def correct(
        self,
        messages: Sequence[Any],
        call: Mapping[str, Any],
        *,
        edited: Mapping[str, Any] | None = None,
        reason: str | None = None,
        config: RunnableConfig | None = None,
    ) -> None:
        """Learn that a person rejected a tool call, or ran another in its place.

        The correction becomes an episode in the set `corrections`, and feedback on the
        instructions.

        Args:
            messages: All of the state's messages.
            call: The model's call, as a dict with `name` and `args`.
            edited: The call that ran in its place, or None if it was rejected.
            reason: Why, in the person's words.
            config: The run's config. Inside a node it can be left out.

        Raises:
            InvalidInputError: A call lacks `name` or `args`, or the run names no scope.
        """
        self._runs.correct(messages, Correction.checked(call, edited, reason), config)

    ascope = twin(scope)
    acontext = twin(context)
    arecord = twin(record)
    acorrect = twin(correct)
