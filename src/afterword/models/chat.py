"""Asks any LangChain chat model for JSON. LangChain is imported at the first call."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from afterword.errors import InvalidInputError, MissingExtraError, ModelError
from afterword.models.encoder import encodable

# Called with a model's name, and the tokens that a call read and wrote.
Meter = Callable[[str, int, int], None]

_TIMEOUT_SECONDS = 300
# For a model given by name. Without them, one that hangs or rambles would hold its job for good.
_OPTIONS: dict[str, dict[str, Any]] = {
    "ollama": {
        "temperature": 0,
        "num_predict": 1500,
        "client_kwargs": {"timeout": _TIMEOUT_SECONDS},
    },
    "openai": {"timeout": _TIMEOUT_SECONDS},
    "anthropic": {"timeout": _TIMEOUT_SECONDS},
}


def _options(name: str) -> dict[str, Any]:
    provider, _, model = name.partition(":")
    options = dict(_OPTIONS.get(provider, {}))
    # Small models behind OpenAI's API misquote at its default temperature. OpenAI's own need no
    # help, and its reasoning models refuse the setting.
    if provider == "openai" and not re.match(r"gpt-|o\d|ft:", model):
        options["temperature"] = 0
    return options


def object_schema(title: str | None, **properties: Any) -> dict[str, Any]:
    named = {"title": title, "description": f"The {title}."} if title else {}
    closed = {"required": list(properties), "additionalProperties": False}
    return {**named, "type": "object", "properties": properties, **closed}


class ChatModel:
    def __init__(self, choice: object) -> None:
        self._model: Any = None
        if isinstance(choice, str) and choice.strip():
            self.name = choice
        elif hasattr(choice, "with_structured_output"):
            names = (getattr(choice, name, None) for name in ("model_name", "model", "model_id"))
            self.name = next((one for one in names if isinstance(one, str)), type(choice).__name__)
            self._model = choice
        else:
            raise InvalidInputError(
                "`model` must be a name such as 'ollama:llama3.2', or a LangChain chat model."
            )

    def load(self) -> Any:
        if self._model is None:
            try:
                from langchain.chat_models import init_chat_model
            except ImportError as error:
                raise MissingExtraError.of("langchain", "A model given by name") from error
            try:
                self._model = init_chat_model(self.name, **_options(self.name))
            except Exception as error:
                advice = "" if ":" in self.name else " Name it as provider:model."
                raise ModelError(
                    f"The model {self.name} cannot be set up: {error}{advice}"
                ) from error
        return self._model

    def ask(
        self, turns: Sequence[tuple[str, str]], schema: dict[str, Any], meter: Meter
    ) -> dict[str, Any]:
        """The model's answer as an object. Its content is still unchecked."""
        model = self.load()
        messages = [{"role": role, "content": encodable(text)} for role, text in turns]
        from langchain_core.callbacks import BaseCallbackHandler

        replies: list[Any] = []

        # Not `include_raw`: that runs the model in a thread pool, which blocks the process's exit.
        class KeepReply(BaseCallbackHandler):
            def on_llm_end(self, response: Any, **_: Any) -> None:
                replies.append(response.generations[0][0].message)

        # Without the tag, LangGraph would stream this call to the user.
        config = {"tags": ["nostream"], "run_name": "afterword", "callbacks": [KeepReply()]}
        try:
            with suppress(NotImplementedError):
                model = model.with_structured_output(schema)
            answer = model.invoke(messages, config)
        except Exception as error:
            if not replies:
                cause = f"{type(error).__name__}: {error}"
                raise ModelError(f"The model {self.name} failed: {cause}") from error
            answer = None  # it replied, and LangChain could not parse that; it is tried below
        for reply in replies:
            used = reply.usage_metadata or {}
            meter(self.name, used.get("input_tokens", 0), used.get("output_tokens", 0))
            answer = answer if isinstance(answer, dict) else _object_in(reply.text)
        if not isinstance(answer, dict):
            raise ModelError(f"The model {self.name} did not answer with a JSON object.")
        return answer


def _object_in(text: str) -> dict[str, Any] | None:
    found = re.search(r"\{.*\}", text, re.S)
    try:
        return json.loads(found[0]) if found else None
    except (ValueError, RecursionError):
        return None
