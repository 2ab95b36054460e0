"""Chat models over the providers' SDKs, offered as `afterword.openai` and `afterword.anthropic`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal

from afterword.base import validation
from afterword.errors import InvalidInputError
from afterword.models.answers import with_schema_shown
from afterword.protocols import Completion

if TYPE_CHECKING:
    from anthropic import Anthropic
    from openai import OpenAI

# Anthropic's API requires a limit, and thinking counts against it.
_MAX_TOKENS = 8_192


def _check_client(client: object, resource: str, example: str) -> None:
    """Refuse anything but a synchronous client that has this resource, such as "messages"."""
    if not hasattr(client, resource) or type(client).__name__.startswith("Async"):
        raise InvalidInputError(
            f"`client` must be a synchronous client such as {example}, even with AsyncMemory, "
            f"not {validation.shown(client)}."
        )


@contextmanager
def suppress_schema_refusal() -> Iterator[None]:
    """Suppress the error of a server that turns a request down as it cannot enforce its schema."""
    about = r"response_format|json_schema|json_object|output_config|output.format|structured.output"
    try:
        yield
    except Exception as error:
        is_refusal = getattr(error, "status_code", None) in (400, 422)
        if not (is_refusal and re.search(about, str(error), re.I)):
            raise


class OpenAIModel:
    """A model at OpenAI or at any compatible server, for `Memory(model=...)`.

    The server enforces each answer's schema. One that cannot is shown the schema in the prompt.

    Args:
        client: An `openai.OpenAI` or `AzureOpenAI`, with its own key, address and timeout.
        name: The model's name at that server.
        api: "chat" for Chat Completions, or "responses" for a model that has only that API.
        **settings: Sent with every request, such as `temperature=0` or `reasoning_effort="low"`.

    Raises:
        InvalidInputError: The client is of another kind or asynchronous, or the name is empty.
    """

    def __init__(
        self,
        client: "OpenAI",
        name: str,
        *,
        api: Literal["chat", "responses"] = "chat",
        **settings: Any,
    ) -> None:
        _check_client(client, "chat", "openai.OpenAI()")
        validation.one_of(api, ("chat", "responses"), "api")
        self.name = validation.name(name, "The model's name")
        self._client: Any = client
        self._api, self._settings = api, {**settings, "model": name}

    def complete(self, messages: list[dict[str, str]], schema: dict[str, Any]) -> Completion:
        """Answer `messages` with a JSON object of this `schema`. The SDK's errors pass through."""
        enforced = {"name": schema.get("title", "answer"), "schema": schema, "strict": True}
        with suppress_schema_refusal():
            return self._request(messages, enforced)
        return self._request(with_schema_shown(messages, schema), None)

    def _request(
        self, messages: list[dict[str, str]], enforced: dict[str, Any] | None
    ) -> Completion:
        if self._api == "responses":
            # That API keeps what it is sent unless it is told not to.
            settings = {"store": False, **self._settings}
            if enforced:
                format = {"type": "json_schema", **enforced}
                settings["text"] = {**settings.get("text", {}), "format": format}
            return _of_response(self._client.responses.create(input=messages, **settings))
        settings = dict(self._settings)
        if enforced:
            settings["response_format"] = {"type": "json_schema", "json_schema": enforced}
        return of_chat(self._client.chat.completions.create(messages=messages, **settings))


def of_chat(answer: Any) -> Completion:
    """Read an answer of Chat Completions."""
    if not answer.choices:
        # Gateways report the failure of the provider behind them this way.
        raise ValueError(f"The answer has no choices: {getattr(answer, 'error', 'no cause given')}")
    choice, used = answer.choices[0], answer.usage
    refusal, content = (getattr(choice.message, name, None) for name in ("refusal", "content"))
    if isinstance(content, list):
        # Mistral's reasoning models answer in blocks.
        content = "".join(block.get("text", "") for block in content)
    return Completion(
        refusal or content or "",
        "refusal" if refusal else choice.finish_reason,
        getattr(used, "prompt_tokens", None) or 0,
        getattr(used, "completion_tokens", None) or 0,
    )


def _of_response(answer: Any) -> Completion:
    if answer.error:
        raise ValueError(f"The response failed ({answer.error.code}): {answer.error.message}")
    parts = [part for item in answer.output if item.type == "message" for part in item.content]
    refusal = "".join(part.refusal for part in parts if part.type == "refusal")
    reason = getattr(answer.incomplete_details, "reason", None) or answer.status
    return Completion(
        refusal or answer.output_text,
        "refusal" if refusal else reason,
        getattr(answer.usage, "input_tokens", None) or 0,
        getattr(answer.usage, "output_tokens", None) or 0,
    )


class AnthropicModel:
    """A Claude model, for `Memory(model=...)`.

    The API enforces each answer's schema. A model for which it cannot is shown the schema.

    Args:
        client: An `anthropic.Anthropic`, or the SDK's client for a cloud such as Bedrock.
        name: The model's name.
        **settings: Sent with every request, such as `max_tokens`, which by default is 8,192.

    Raises:
        InvalidInputError: The client is of another kind or asynchronous, or the name is empty.
    """

    def __init__(self, client: "Anthropic", name: str, **settings: Any) -> None:
        _check_client(client, "messages", "anthropic.Anthropic()")
        self.name = validation.name(name, "The model's name")
        self._client: Any = client
        # The SDK refuses a high limit without streaming, unless the request names its timeout.
        defaults = {"max_tokens": _MAX_TOKENS, "timeout": client.timeout}
        self._settings = {**defaults, **settings, "model": name}

    def complete(self, messages: list[dict[str, str]], schema: dict[str, Any]) -> Completion:
        """Answer `messages` with a JSON object of this `schema`. The SDK's errors pass through."""
        from anthropic import transform_schema

        format = {"type": "json_schema", "schema": transform_schema(schema)}
        config = {**self._settings.get("output_config", {}), "format": format}
        with suppress_schema_refusal():
            return self._request(messages, {"output_config": config})
        return self._request(with_schema_shown(messages, schema), {})

    def _request(self, messages: list[dict[str, str]], further: dict[str, Any]) -> Completion:
        settings = self._settings | further
        if system := "\n\n".join(one["content"] for one in messages if one["role"] == "system"):
            settings["system"] = system
        spoken = [one for one in messages if one["role"] != "system"]
        answer = self._client.messages.create(messages=spoken, **settings)
        used = answer.usage
        cached = (used.cache_creation_input_tokens or 0) + (used.cache_read_input_tokens or 0)
        text = "".join(block.text for block in answer.content if block.type == "text")
        if answer.stop_reason == "refusal":
            # Any text is the part of the answer that came before the refusal.
            text = getattr(answer.stop_details, "explanation", None) or ""
        return Completion(text, answer.stop_reason, used.input_tokens + cached, used.output_tokens)
