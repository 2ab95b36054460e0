"""Tells whether a request reached the model, or a middleware refused it on the way.

The middleware that is listed first sees only what the others return or raise. LangChain's callbacks
show what came from a model.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.tracers.context import register_configure_hook
from langgraph.errors import GraphBubbleUp

_watching: ContextVar[BaseCallbackHandler | None] = ContextVar("afterword_calls", default=None)
register_configure_hook(_watching, inheritable=False)


class ModelCalls(BaseCallbackHandler):
    """Watches the model calls that are made for one request, a guardrail's own among them."""

    run_inline = True

    def __init__(self, request: str | None) -> None:
        self._request, self._answers = request, set[str | None]()
        # Whether the latest call was sent the user's message itself, and what it raised.
        self._has_request = False
        self._error: BaseException | None = None

    @contextmanager
    def watched(self) -> Iterator[None]:
        token = _watching.set(self)
        try:
            yield
        finally:
            _watching.reset(token)

    def on_chat_model_start(
        self, serialized: dict[str, Any], messages: list[list[BaseMessage]], **kwargs: Any
    ) -> None:
        self._has_request, self._error = any(one.id == self._request for one in messages[0]), None

    def on_llm_end(self, response: LLMResult, **kwargs: Any) -> None:
        made = (one for some in response.generations for one in some)
        self._answers.update(one.message.id for one in made if isinstance(one, ChatGeneration))

    def on_llm_error(self, error: BaseException, **kwargs: Any) -> None:
        self._error = error

    def is_refusal(self, outcome: Sequence[BaseMessage] | Exception) -> bool:
        """Whether what was returned or raised is neither a model's answer nor its failure."""
        # A middleware may have put an apology, or an error of its own, in the failure's place.
        if self._has_request and isinstance(self._error, Exception):
            return False
        if isinstance(outcome, Exception):
            return outcome is not self._error and not isinstance(outcome, GraphBubbleUp)
        return not any(one.id and one.id in self._answers for one in outcome)
