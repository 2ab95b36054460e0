"""A `ChatModel` over Anthropic's SDK. `afterword.anthropic` offers it."""

from typing import TYPE_CHECKING, Any

from afterword.base import validation
from afterword.models.answers import with_schema_shown
from afterword.models.sdk_clients import check_client, suppress_schema_refusal
from afterword.protocols import Completion

if TYPE_CHECKING:
    from anthropic import Anthropic

# The API requires a limit, and thinking counts against it.
_MAX_TOKENS = 8_192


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
        check_client(client, "messages", "anthropic.Anthropic()")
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
