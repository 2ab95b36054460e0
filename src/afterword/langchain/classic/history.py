"""A thread as a `BaseChatMessageHistory`."""

from collections.abc import Sequence
from contextlib import nullcontext

from langchain_core.chat_history import BaseChatMessageHistory
from langchain_core.messages import AIMessage, BaseMessage

from afterword.agent.fencing import Turn
from afterword.api.aio import AsyncThread
from afterword.api.handles import clear_thread, handle_of_thread, sync_thread
from afterword.api.thread import Thread
from afterword.base import message_formats, validation
from afterword.operations.context import formats
from afterword.operations.context.parsing import turns
from afterword.records import Message


def as_langchain(messages: Sequence[Message]) -> list[BaseMessage]:
    """Return stored messages as LangChain messages, converting any that had another shape."""
    stored = list(map(message_formats.stored_form, messages))
    if all(shape == "langchain" for shape, _ in stored):
        return [one.original for one in messages]
    return list(formats.render(turns([(0, body) for _, body in stored]), "langchain"))


def _likeness(message: BaseMessage) -> int:
    return hash((message.type, message.text))


class ChatHistory(BaseChatMessageHistory):
    """A thread as a LangChain chat history, for `RunnableWithMessageHistory`.

    Args:
        thread: The thread that keeps the messages.
        budget: If given, `messages` is `Thread.context` within this many tokens, not the whole log.
    """

    def __init__(self, thread: Thread | AsyncThread, *, budget: int | None = None) -> None:
        self.thread = sync_thread(thread)
        self._budget = None if budget is None else validation.count(budget, "`budget`", least=1)
        self._turn = Turn(handle_of_thread(self.thread), self.thread.name)

    @property
    def messages(self) -> list[BaseMessage]:  # type: ignore[override]
        """The whole thread as LangChain messages, or its context if there is a budget."""
        with self._turn.reading():
            if self._budget is not None:
                found = list(self.thread.context(self._budget, format="langchain"))
            else:
                found = as_langchain(self.thread.messages())
        self._turn.read({_likeness(one) for one in found})
        return found

    def add_messages(self, messages: Sequence[BaseMessage]) -> None:
        """Append messages to the thread, all or none.

        Args:
            messages: The LangChain messages.

        Raises:
            RemovedError: They hold a model's reply, and something that it read has been removed.
        """
        given = list(messages)
        has_reply = any(isinstance(one, AIMessage) for one in given)
        earlier = {_likeness(one) for one in given[:-2] if isinstance(one, BaseMessage)}
        with self._turn.writing(earlier) if has_reply else nullcontext():
            self.thread.add(given)

    def clear(self) -> None:
        """Delete the thread for good, with what was learned from it."""
        clear_thread(self.thread)
        self._turn.end()
