"""Sets up a chat model from a name such as "openai:gpt-5.5".

LangChain does it where its package for the provider is installed, so that its settings and
tracing apply. Otherwise the provider's own SDK does.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from afterword.errors import MissingExtraError, ModelError
from afterword.models.langchain_chat import LangChainModel
from afterword.models.sdk_chat import AnthropicModel, OpenAIModel
from afterword.protocols import ChatModel, Completion

# Without these limits, a model that hangs or rambles would hold its job for good.
TIMEOUT_SECONDS = 300
# Ollama's own context may be as small as 4,096 tokens, and it drops the start of what is longer.
# Thinking is turned off, but some models think regardless, and that counts as output.
_OLLAMA_OPTIONS = {"temperature": 0, "num_predict": 4_096, "num_ctx": 16_384}
# Each is the name of a provider, of its SDK and of the extra that installs that.
_SDKS = ("openai", "anthropic", "ollama")
_OPENAI_OWN = re.compile(r"(?:^|/)(?:gpt-(?!oss)|o\d|ft:|chat-|chatgpt|codex)")
# What LangChain's integrations call their timeout, and how many of its units make a second.
_TIMEOUT_FIELDS = ("timeout", "request_timeout", "timeout_seconds")
_TIMEOUT_UNITS = {"ChatOpenRouter": 1_000}
if TYPE_CHECKING:
    from ollama import Client


@dataclass(frozen=True, slots=True)
class OllamaModel:
    client: "Client"
    name: str
    options: Mapping[str, Any]

    def complete(self, messages: list[dict[str, str]], schema: dict[str, Any]) -> Completion:
        answer = self.client.chat(
            self.name, messages, format=schema, options=self.options, think=False
        )
        return Completion(
            answer.message.content or "",
            answer.done_reason,
            answer.prompt_eval_count or 0,
            answer.eval_count or 0,
        )


def open_model(name: str) -> ChatModel:
    provider, _, model = name.partition(":")
    has_langchain = find_spec("langchain") is not None
    if provider not in _SDKS or (has_langchain and find_spec(f"langchain_{provider}")):
        return LangChainModel(open_with_langchain(name))
    if not find_spec(provider):
        raise MissingExtraError.of(provider, f"The model {name}")
    try:
        return _open_with_sdk(provider, model)
    except Exception as error:
        raise ModelError(f"The model {name} cannot be set up: {error}") from error


def _open_with_sdk(provider: str, model: str) -> ChatModel:
    if provider == "openai":
        from openai import OpenAI

        return OpenAIModel(OpenAI(timeout=TIMEOUT_SECONDS), model, **_openai_settings(model))
    if provider == "anthropic":
        from anthropic import Anthropic

        return AnthropicModel(Anthropic(timeout=TIMEOUT_SECONDS), model)
    from ollama import Client

    return OllamaModel(Client(timeout=TIMEOUT_SECONDS), model, _OLLAMA_OPTIONS)


def _openai_settings(model: str) -> dict[str, Any]:
    """Set a temperature of 0 for other models behind OpenAI's API, since small ones misquote.

    OpenAI's own need no help, and its reasoning models refuse the setting.
    """
    return {} if _OPENAI_OWN.search(model) else {"temperature": 0}


def open_with_langchain(name: str, settings: Mapping[str, Any] | None = None) -> Any:
    """LangChain's chat model of this name. `settings` go to its class, over the defaults."""
    try:
        from langchain.chat_models import init_chat_model
    except ImportError as error:
        feature = f"The model {name}, which is not named as {':…, '.join(_SDKS)}:…,"
        raise MissingExtraError.of("langchain", feature) from error
    provider, _, model = name.partition(":")
    options = _openai_settings(model) if provider == "openai" else {}
    if provider == "ollama":
        client = {"timeout": TIMEOUT_SECONDS}
        options = {**_OLLAMA_OPTIONS, "reasoning": False, "client_kwargs": client}
    options |= settings or {}
    try:
        # Each class has its own name for a timeout, and only LangChain knows which class it is.
        opened = init_chat_model(name, **options)
        timeout = _missing_timeout(opened)
        return init_chat_model(name, **options, **timeout) if timeout else opened
    except Exception as error:
        advice = "" if ":" in name else " Name it as provider:model."
        raise ModelError(f"The model {name} cannot be set up: {error}{advice}") from error


def _missing_timeout(model: Any) -> dict[str, Any]:
    """The argument that gives a LangChain model a timeout, unless it has one or can have none."""
    for name, field in type(model).model_fields.items():
        is_timeout = name in _TIMEOUT_FIELDS or field.alias in _TIMEOUT_FIELDS
        if is_timeout and getattr(model, name) is None:
            units = _TIMEOUT_UNITS.get(type(model).__name__, 1)
            return {field.alias or name: TIMEOUT_SECONDS * units}
    return {}
