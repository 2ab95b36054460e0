"""A `ChatModel` over OpenAI's SDK. `afterword.openai` offers it."""

from typing import TYPE_CHECKING, Any, Literal

from afterword.base import validation
from afterword.models.answers import with_schema_shown
from afterword.models.sdk_clients import check_client, suppress_schema_refusal
from afterword.protocols import Completion

if TYPE_CHECKING:
    from openai import OpenAI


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
        check_client(client, "chat", "openai.OpenAI()")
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
