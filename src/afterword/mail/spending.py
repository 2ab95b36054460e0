"""Calls the model, counts its tokens and keeps to the daily cap."""

import json
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, tzinfo
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from afterword import ModelError, Values
from afterword.base import observing
from afterword.models import answers, chat_names, langchain_chat

_LIKELY_REPLY_TOKENS = 300
# After this many failures in a row the model counts as down, and a pass stops waiting for it.
_MAX_FAILURES = 2


class NoAnswerError(ModelError):
    """The model was not reached or the day's tokens are spent, so a later attempt may succeed."""


def load_model(name: str, settings: Mapping[str, Any] | None = None) -> Any:
    """Set up a LangChain chat model. `settings` are the config's `model_settings`."""
    return chat_names.open_with_langchain(name, settings)


def invoke_with_tools(model: Any, tools: list[Any], prompt: Sequence[BaseMessage]) -> Any:
    try:
        return model.bind_tools(tools).invoke(prompt)
    except Exception as error:
        # Some of OpenAI's models take tools on Chat Completions only with reasoning turned off.
        # One that the config gave a reasoning effort keeps it, and the error names the way out.
        if "reasoning_effort" not in str(error) or getattr(model, "reasoning_effort", None):
            raise
    return model.bind_tools(tools, reasoning_effort="none").invoke(prompt)


class TokenBudget:
    """Counts the tokens that all processes spend on each of the user's days, against a cap."""

    def __init__(self, values: Values, cap: int, zone: tzinfo) -> None:
        self._values, self.cap, self._zone = values, cap, zone
        self.failures: list[str] = []

    def _today(self) -> str:
        return datetime.now(self._zone).date().isoformat()

    @property
    def spent(self) -> int:
        return int(self._values.get(self._today()) or 0)

    @property
    def spent_on_learning(self) -> int:
        return int(self._values.get(f"{self._today()} learning") or 0)

    def allows(self, tokens: int) -> bool:
        return len(self.failures) < _MAX_FAILURES and self.spent + tokens <= self.cap

    def reserve(self, tokens: int) -> None:
        """Count a call's estimate, or refuse it if the model is down or the cap is reached."""
        if len(self.failures) >= _MAX_FAILURES:
            raise NoAnswerError(self.failures[-1])
        self._add(self._today(), tokens, within_cap=True)

    def add(self, tokens: int, *, is_learning: bool = False) -> None:
        self._add(self._today(), tokens)
        if is_learning:
            self._add(f"{self._today()} learning", tokens)

    def _add(self, day: str, tokens: int, *, within_cap: bool = False) -> None:
        while tokens:
            seen = self._values.get(day)
            if within_cap and (seen or 0) + tokens > self.cap:
                raise NoAnswerError(f"The daily cap of {self.cap:,} tokens is reached.")
            if self._values.compare_and_set(day, seen, max((seen or 0) + tokens, 0)):
                return


def _estimate(value: object) -> int:
    return len(json.dumps(value, ensure_ascii=False, default=str).encode(errors="replace")) // 3


def ask(
    invoke: Callable[[], AIMessage],
    prompt: Sequence[BaseMessage],
    budget: TokenBudget | None,
    extra: object = "",
    *,
    model: object,
) -> tuple[AIMessage, int]:
    """Call the model, and return its reply and the tokens used.

    An estimate is reserved in the budget first, so that a call that would pass the cap is refused.
    A reply that was cut off, refused or filtered counts against the budget, and is a `ModelError`.
    """
    read = _estimate([extra, *(one.content for one in prompt)])
    if budget:
        budget.reserve(read + _LIKELY_REPLY_TOKENS)
    tokens = 0
    try:
        name = langchain_chat.LangChainModel(model).name
        with observing.model_call("chat", name, observing.provider_of(model)) as call:
            reply = invoke()
            if usage := reply.usage_metadata:
                call.used(usage["input_tokens"], usage["output_tokens"], None)
        written = [reply.content, reply.tool_calls]
        tokens = usage["total_tokens"] if usage else read + _estimate(written)
    except Exception as error:
        if unfinished := langchain_chat.completion_in(error):
            tokens = unfinished.input_tokens + unfinished.output_tokens
            answers.require_finished(unfinished)
        cause = f"The model failed: {type(error).__name__}: {str(error)[:300]}"
        if budget:
            budget.failures.append(cause)
        raise NoAnswerError(cause) from error
    finally:
        if budget:
            budget.add(tokens - read - _LIKELY_REPLY_TOKENS)
    if budget:
        budget.failures.clear()
    answers.require_finished(langchain_chat.completion_of(reply))
    return reply, tokens
