"""The four conversation memories. Each is a view of a thread, whose log stays whole."""

from typing import Any

from langchain_classic.memory.chat_memory import BaseChatMemory
from langchain_classic.memory.prompt import SUMMARY_PROMPT
from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import BaseMessage, SystemMessage, get_buffer_string
from langchain_core.prompts import BasePromptTemplate
from pydantic import Field, InstanceOf

from afterword.agent.fencing import Turn
from afterword.agent.prompt import catch_up_summary
from afterword.api.handles import handle_of_thread
from afterword.api.thread import Thread
from afterword.base.threads import to_writer_thread
from afterword.errors import InvalidInputError, ModelError
from afterword.langchain.classic.history import ChatHistory, as_langchain
from afterword.models.langchain_chat import write_prose
from afterword.records import Message


class _ThreadMemory(BaseChatMemory):
    human_prefix: str = "Human"
    ai_prefix: str = "AI"
    memory_key: str = "history"

    def __init__(self, *, thread: Any = None, **fields: Any) -> None:
        if not isinstance(fields.get("chat_memory"), ChatHistory):
            if "chat_memory" in fields:
                raise InvalidInputError("Pass `thread=` in place of another `chat_memory`.")
            fields["chat_memory"] = ChatHistory(thread)
        super().__init__(**fields)

    @property
    def _thread(self) -> Thread:
        assert isinstance(self.chat_memory, ChatHistory)
        return self.chat_memory.thread

    @property
    def _turn(self) -> Turn:
        assert isinstance(self.chat_memory, ChatHistory)
        return self.chat_memory._turn

    @property
    def memory_variables(self) -> list[str]:
        """The names of the prompt variables that this memory fills: only `memory_key`."""
        return [self.memory_key]

    @property
    def buffer_as_messages(self) -> list[BaseMessage]:
        """The messages that this memory gives to the prompt."""
        return self.chat_memory.messages

    @property
    def buffer_as_str(self) -> str:
        """The same messages as text, each after its speaker's prefix."""
        return self._spelled(self.buffer_as_messages)

    @property
    def buffer(self) -> Any:
        """The messages as a list if `return_messages` is set, and otherwise as text."""
        return self.buffer_as_messages if self.return_messages else self.buffer_as_str

    def load_memory_variables(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """Give the prompt `buffer`, under `memory_key`.

        Args:
            inputs: The chain's inputs, which are not read.
        """
        with self._turn.reading():
            return {self.memory_key: self.buffer}

    def _spelled(self, messages: list[BaseMessage]) -> str:
        return get_buffer_string(messages, self.human_prefix, self.ai_prefix)


class ConversationBufferMemory(_ThreadMemory):
    """A conversation memory that gives the prompt the whole thread.

    Args:
        thread: The thread that keeps the messages.
        **fields: LangChain's own settings, such as `memory_key`, `return_messages`, `human_prefix`
            and `ai_prefix`.
    """


class ConversationBufferWindowMemory(_ThreadMemory):
    """A conversation memory that gives the prompt the last few exchanges.

    Args:
        thread: The thread that keeps all of the messages.
        **fields: `k`, the number of exchanges (5), and the settings of `ConversationBufferMemory`.
    """

    k: int = Field(default=5, ge=0)

    @property
    def buffer_as_messages(self) -> list[BaseMessage]:
        """The last `k` exchanges, counted as two messages each."""
        return as_langchain(self._thread.messages(last=2 * self.k))


class ConversationTokenBufferMemory(_ThreadMemory):
    """A conversation memory that gives the prompt the latest messages within a token limit.

    The `Memory` counts the tokens. `llm` is accepted and not used, since its counter may download a
    tokenizer.

    Args:
        thread: The thread that keeps all of the messages.
        **fields: `max_token_limit` (2,000), and the settings of `ConversationBufferMemory`.
    """

    llm: InstanceOf[BaseLanguageModel] | None = None  # type: ignore[type-arg]
    max_token_limit: int = Field(default=2000, ge=0)

    @property
    def buffer_as_messages(self) -> list[BaseMessage]:
        """The latest whole messages that fit in `max_token_limit`."""
        room, kept = self.max_token_limit, []
        count_tokens = handle_of_thread(self._thread).core.count_tokens
        # No message takes less than two tokens.
        for message in reversed(as_langchain(self._thread.messages(last=room // 2))):
            if (room := room - count_tokens(self._spelled([message]))) < 0:
                break
            kept.append(message)
        return kept[::-1]


class ConversationSummaryMemory(_ThreadMemory):
    """A conversation memory that gives the prompt a running summary.

    If the model fails, the exchange is kept and summarised later.

    Args:
        thread: The thread that keeps all of the messages, and the summary.
        **fields: `llm`, which writes the summary; optionally its `prompt` and the
            `summary_message_cls`; and the settings of `ConversationBufferMemory`.
    """

    llm: InstanceOf[BaseLanguageModel]  # type: ignore[type-arg]
    prompt: InstanceOf[BasePromptTemplate] = SUMMARY_PROMPT  # type: ignore[type-arg]
    summary_message_cls: type[BaseMessage] = SystemMessage

    @property
    def buffer(self) -> str:
        """The summary, and after it any messages that it does not cover yet."""
        summary, messages = self._catch_up()
        return "\n".join(filter(None, [summary, self._lines(messages)]))

    def load_memory_variables(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """Give the prompt `buffer` under `memory_key`, as one message with `return_messages`.

        Args:
            inputs: The chain's inputs, which are not read.
        """
        with self._turn.reading():
            text = self.buffer
        shown = [self.summary_message_cls(content=text)] if self.return_messages else text
        return {self.memory_key: shown}

    def save_context(self, inputs: dict[str, Any], outputs: dict[str, str]) -> None:
        """Store one exchange, and extend the summary with it.

        Args:
            inputs: The chain's inputs, with the user's message.
            outputs: The chain's outputs, with the reply.
        """
        super().save_context(inputs, outputs)
        self._catch_up()

    async def asave_context(self, inputs: dict[str, Any], outputs: dict[str, str]) -> None:
        """The asyncio twin of `save_context`, with the same arguments."""
        await to_writer_thread(self.save_context, inputs, outputs)

    def _lines(self, messages: list[Message]) -> str:
        return self._spelled(as_langchain(messages))

    def _catch_up(self) -> tuple[str, list[Message]]:
        return catch_up_summary(handle_of_thread(self._thread), self._thread.name, self._extended)

    def _extended(self, summary: str, messages: list[Message]) -> str:
        prompt = self.prompt.invoke({"summary": summary, "new_lines": self._lines(messages)})
        text = write_prose(self.llm, prompt)
        if not text.strip():
            raise ModelError("The model gave an empty summary.")
        return text.strip()
