"""A LangChain chat model as a `ChatModel`. LangChain is imported at the first call."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

from afterword.errors import ModelError
from afterword.models import answers
from afterword.models.sdk_chat import of_chat, suppress_schema_refusal
from afterword.protocols import Completion

# Where the integrations put the finish reason in a reply's `response_metadata`.
_REASON_KEYS = ("finish_reason", "stop_reason", "done_reason", "stopReason", "status")


class LangChainModel:
    def __init__(self, model: Any) -> None:
        self._model = model
        names = (getattr(model, name, None) for name in ("model_name", "model", "model_id"))
        self.name = next((one for one in names if isinstance(one, str)), type(model).__name__)

    def complete(self, messages: list[dict[str, str]], schema: dict[str, Any]) -> Completion:
        model = self._model
        with suppress(NotImplementedError):
            model = model.with_structured_output(schema, **_enforcing(model))
        with suppress_schema_refusal():
            return self._request(model, messages)
        return self._request(self._model, answers.with_schema_shown(messages, schema))

    def _request(self, model: Any, messages: list[dict[str, str]]) -> Completion:
        replies: list[Any] = []
        parsed = None
        try:
            parsed = model.invoke(messages, _config(replies))
        except Exception as error:
            if unfinished := completion_in(error):
                return unfinished
            # If it replied, only LangChain's parser failed, and the reply is read below.
            if not replies:
                raise
        completions = [completion_of(reply) for reply in replies]
        last = completions[-1] if completions else Completion("")
        calls = replies[-1].tool_calls if replies else ()
        # LangChain's parser repairs broken JSON, so its result is used only where no text is.
        if calls or (isinstance(parsed, dict) and "{" not in last.text):
            last = replace(last, text=json.dumps(calls[0]["args"] if calls else parsed))
        return replace(
            last,
            input_tokens=sum(one.input_tokens for one in completions),
            output_tokens=sum(one.output_tokens for one in completions),
        )


def _config(replies: list[Any]) -> dict[str, Any]:
    """The config of a call that adds the model's own replies to a list, as `AIMessage`s."""
    from langchain_core.callbacks import BaseCallbackHandler
    from langchain_core.messages import AIMessage

    # Not `include_raw`: that runs the model in a thread pool, which blocks the process's exit.
    class KeepReply(BaseCallbackHandler):
        def on_llm_end(self, response: Any, **_: Any) -> None:
            generation = response.generations[0][0]
            # A text completion model has no message.
            replies.append(
                getattr(generation, "message", None)
                or AIMessage(generation.text, response_metadata=generation.generation_info or {})
            )

    # Without the tag, LangGraph would stream this call to the user.
    return {"tags": ["nostream"], "run_name": "afterword", "callbacks": [KeepReply()]}


def _enforcing(model: Any) -> dict[str, Any]:
    """The arguments that make a provider enforce the schema, where that is not the default."""
    kind = type(model).__name__
    if kind in ("ChatOpenAI", "AzureChatOpenAI"):
        return {"strict": True}
    if kind == "ChatAnthropic" and (model.profile or {}).get("structured_output"):
        return {"method": "json_schema"}
    return {}


def completion_of(reply: Any) -> Completion:
    """The text, finish reason and tokens of an `AIMessage`, whichever integration made it."""
    metadata, used = reply.response_metadata, reply.usage_metadata or {}
    blocks = [block for block in reply.content if isinstance(block, dict)]
    refusals = [part.get("refusal") for part in (reply.additional_kwargs, *blocks)]
    refusal = next(filter(None, refusals), None)
    blocked = (metadata.get("prompt_feedback") or {}).get("block_reason")
    reasons = (
        refusal and "refusal",
        blocked and "UNSPECIFIED" not in str(blocked) and "blocked",
        (metadata.get("incomplete_details") or {}).get("reason"),
        *map(metadata.get, _REASON_KEYS),
    )
    return Completion(
        str(refusal or reply.text),
        next((str(reason) for reason in reasons if reason), None),
        used.get("input_tokens", 0),
        used.get("output_tokens", 0),
    )


def completion_in(error: Exception) -> Completion | None:
    """The cut-off or filtered answer that OpenAI's SDK raises when it is asked to parse one."""
    completion = getattr(error, "completion", None)
    return of_chat(completion) if hasattr(completion, "choices") else None


def write_prose(model: Any, prompt: Any) -> str:
    """Have any LangChain model write text. `ModelError` says why there is none, or only a part."""
    replies: list[Any] = []
    name = LangChainModel(model).name
    try:
        answer = model.invoke(prompt, _config(replies))
    except Exception as error:
        raise ModelError(f"The model {name} failed: {type(error).__name__}: {error}") from error
    # A text completion that came from LangChain's cache calls no callback.
    completion = completion_of(replies[-1]) if replies else Completion(str(answer))
    answers.require_finished(completion, name)
    return answers.without_thoughts(completion.text)
