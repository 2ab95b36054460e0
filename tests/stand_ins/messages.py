"""Anthropic's Messages API, with a model that checks what its thinking is bound to."""

import json
import re
from itertools import groupby, pairwise

from stand_ins.server import Rules, error_quoted_in, has_only_keys_of, signed, thought

RULES = Rules()
_SDK = "The parameter types of the `anthropic` package"
_PREFIX = "https://platform.claude.com/docs/en/build-with-claude/preserved-thinking/prefix-checks"
_BLOCKS = {
    "text": "TextBlockParam",
    "image": "ImageBlockParam",
    "document": "DocumentBlockParam",
    "thinking": "ThinkingBlockParam",
    "tool_use": "ToolUseBlockParam",
    "tool_result": "ToolResultBlockParam",
}


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _said(request):
    """Each block with its role. The API joins neighbouring messages of one role."""
    return [
        (one["role"], block) for one in request["messages"] for block in _blocks(one["content"])
    ]


def pieces(request):
    said = [("system", block) for block in _blocks(request.get("system") or [])] + _said(request)
    return [(role, {k: v for k, v in one.items() if k != "cache_control"}) for role, one in said]


def _binding(request, before, thinking):
    earlier = [piece for piece in before if piece[1]["type"] != "thinking"]
    return signed(request.get("tools"), earlier, thinking)


def _signatures(said):
    return [block["signature"] for _, block in said if block["type"] == "thinking"]


@RULES(_SDK)
def roles_and_blocks_are_known(request):
    return all(
        role in ("user", "assistant")
        and block["type"] in _BLOCKS
        and has_only_keys_of(block, "anthropic.types", _BLOCKS[block["type"]])
        for role, block in _said(request)
    ) and all(one.keys() == {"role", "content"} for one in request["messages"])


@RULES("The handling of empty content in the `langchain-anthropic` package")
def nothing_is_empty(request):
    texts = (block["text"] for _, block in pieces(request) if block["type"] == "text")
    return all(one["content"] for one in request["messages"]) and all(map(str.strip, texts))


@RULES("The type `Base64ImageSourceParam` of the `anthropic` package")
def images_are_of_four_types(request):
    outer = [block for _, block in _said(request)]
    inner = [one for block in outer for one in _blocks(block.get("content") or [])]
    sources = (block["source"] for block in outer + inner if block["type"] == "image")
    types = {"image/jpeg", "image/png", "image/gif", "image/webp"}
    return all(one["media_type"] in types for one in sources if one["type"] == "base64")


@RULES(error_quoted_in("jlevy/markform/issues/153"))
def a_failed_result_has_content(request):
    return all(block.get("content") for _, block in _said(request) if block.get("is_error"))


@RULES("The API's error: all content must be type `text` if `is_error` is true")
def a_failed_result_is_only_text(request):
    failed = (block["content"] for _, block in _said(request) if block.get("is_error"))
    return all(one["type"] == "text" for content in failed for one in _blocks(content))


@RULES(error_quoted_in("trycua/cua/issues/524"))
def call_ids_are_plain_and_distinct(request):
    ids = [block["id"] for _, block in _said(request) if block["type"] == "tool_use"]
    return len(set(ids)) == len(ids) and all(re.fullmatch(r"[A-Za-z0-9_-]+", id) for id in ids)


@RULES("https://platform.claude.com/docs/en/agents-and-tools/tool-use/handle-tool-calls")
def results_come_first_after_their_calls(request):
    turns = [[block for _, block in same] for _, same in groupby(_said(request), lambda x: x[0])]
    for before, after in pairwise([[], *turns, []]):
        calls = sorted(block["id"] for block in before if block["type"] == "tool_use")
        results = [block.get("tool_use_id", "") for block in after]
        if sorted(results[: len(calls)]) != calls or any(results[len(calls) :]):
            return False
    return True


@RULES("https://platform.claude.com/docs/en/build-with-claude/prompt-caching")
def at_most_four_cache_marks(request):
    return json.dumps(request).count('"cache_control": {') <= 4


@RULES(_PREFIX)
def thinking_has_the_prefix_that_it_was_made_with(request):
    said = pieces(request)
    return all(
        block["signature"][:32] == _binding(request, said[:place], block["thinking"])
        for place, (_, block) in enumerate(said)
        if block["type"] == "thinking"
    )


@RULES(_PREFIX)
def no_thinking_is_left_out_between_others(request):
    return all(
        later[32:] == earlier[:32] for earlier, later in pairwise(_signatures(_said(request)))
    )


def answer(request, step, number):
    said, thinking = pieces(request), thought(number)
    # A signature's second half names the thinking block before it.
    previous = "".join(_signatures(said)[-1:])[:32]
    signature = _binding(request, said, thinking) + previous
    content = [{"type": "thinking", "thinking": thinking, "signature": signature}]
    content += [{"type": "text", "text": step.text}] if step.text else []
    for place, (name, arguments) in enumerate(step.calls):
        id = f"toolu_{number}_{place}"
        content.append({"type": "tool_use", "id": id, "name": name, "input": arguments})
    return {
        "id": f"msg_{number}",
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "content": content,
        "stop_reason": "tool_use" if step.calls else "end_turn",
        "usage": {"input_tokens": 1, "output_tokens": 1},
    }
