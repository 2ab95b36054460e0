"""Each rule of the stand-ins refuses a request that breaks it."""

import json
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest
from helpers import assistant, user
from stand_ins import chat_completions, generate_content, messages, ollama_chat, responses
from stand_ins.server import StandIn, Step

pytestmark = pytest.mark.slow
LOOKS = Step("Looking", [("look", {}), ("look", {})])


def anthropic_loop():
    request = {"model": "m", "system": "Be brief.", "messages": [user("Hi")]}
    for number in range(3):
        content = messages.answer(request, LOOKS, number)["content"]
        results = [{"type": "tool_result", "tool_use_id": one["id"]} for one in content[2:]]
        request["messages"] += [assistant(content), user(results)]
    return request, request["messages"]


def chat_loop(model="gpt"):
    said = chat_completions.answer({"model": model}, LOOKS, 1)["choices"][0]["message"]
    results = [
        {"role": "tool", "tool_call_id": one["id"], "content": "ok"} for one in said["tool_calls"]
    ]
    log = [user("Hi"), said, *results]
    return {"model": model, "messages": log}, log


def responses_loop():
    output = responses.answer({"model": "m"}, LOOKS, 1)["output"]
    results = [
        {"type": "function_call_output", "call_id": one["call_id"], "output": "ok"}
        for one in output[2:]
    ]
    log = [user("Hi"), *output, *results]
    return {"model": "m", "store": False, "input": log}, log


def gemini_loop():
    said = generate_content.answer({}, LOOKS, 1)["candidates"][0]["content"]
    results = [{"functionResponse": {"name": "look", "response": {}}} for _ in range(2)]
    log = [{"role": "user", "parts": [{"text": "Hi"}]}, said, {"role": "user", "parts": results}]
    return {"contents": log}, log


def ollama_loop():
    log = [user("Hi", images=["AAAA"]), ollama_chat.answer({"model": "m"}, LOOKS, 1)["message"]]
    return {"model": "m", "messages": log}, log


def image(media_type):
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": "AAAA"}}


MARKED = {"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}
# By each stand-in and rule, a request that it accepts and a change to the messages of that.
BREAKS = {
    messages: {
        "roles_and_blocks_are_known": lambda log: log[-2]["content"][1].update(index=0),
        "nothing_is_empty": lambda log: log.append(user(" ")),
        "images_are_of_four_types": lambda log: log.append(user([image("image/heic")])),
        "a_failed_result_has_content": lambda log: log[-1]["content"][0].update(is_error=True),
        "a_failed_result_is_only_text": lambda log: log[-1]["content"][0].update(
            is_error=True, content=[image("image/png")]
        ),
        "call_ids_are_plain_and_distinct": lambda log: log.extend(log[-2:]),
        "results_come_first_after_their_calls": lambda log: log.insert(-1, user("Wait")),
        "at_most_four_cache_marks": lambda log: log.append(user([MARKED] * 5)),
        "thinking_has_the_prefix_that_it_was_made_with": lambda log: log.insert(0, user("Memory")),
        "no_thinking_is_left_out_between_others": lambda log: log[3]["content"].pop(0),
    },
    chat_completions: {
        "each_role_has_only_its_own_parts": lambda log: log[2].update(
            content=[{"type": "image_url"}]
        ),
        "content_is_required_without_calls": lambda log: log.append(assistant(None)),
        "calls_have_a_plain_name_and_text_for_arguments": lambda log: log[1]["tool_calls"][0][
            "function"
        ].update(arguments={}),
        "each_call_is_answered_at_once": lambda log: log.pop(),
        "deepseek_gets_back_the_reasoning_of_each_call": lambda log: log[1].pop(
            "reasoning_content"
        ),
        "gemini_gets_back_the_signatures_of_this_turn": lambda log: log[1]["tool_calls"].reverse(),
    },
    responses: {
        "items_have_only_their_own_fields": lambda log: log.append(assistant("", tool_calls=[])),
        "each_role_has_only_its_own_parts": lambda log: log.append(user([MARKED])),
        "each_call_has_its_output": lambda log: log.pop(),
        "reasoning_is_followed_by_its_own_item": lambda log: log.insert(2, user("Wait")),
        "an_item_with_an_id_comes_with_its_reasoning": lambda log: log.pop(1),
        "unstored_reasoning_comes_with_its_encrypted_content": lambda log: log[1].pop(
            "encrypted_content"
        ),
    },
    generate_content: {
        "contents_have_a_role_and_known_parts": lambda log: log[0]["parts"].append(MARKED),
        "as_many_responses_follow_as_there_were_calls": lambda log: log[2]["parts"].pop(),
        "the_first_call_of_each_step_of_this_turn_is_signed": lambda log: log[1]["parts"][2].pop(
            "thoughtSignature"
        ),
    },
    ollama_chat: {
        "content_is_text": lambda log: log.append(user([MARKED])),
        "arguments_are_an_object": lambda log: log[1]["tool_calls"][0]["function"].update(
            arguments="{}"
        ),
        "images_are_bare_base64": lambda log: log[0].update(images=["data:image/png;base64,AAAA"]),
    },
}


@pytest.mark.parametrize(("api", "rule"), [(api, rule) for api in BREAKS for rule in api.RULES])
def test_a_rule_refuses_what_breaks_it(api, rule):
    request, log = {
        messages: anthropic_loop,
        # The rules of other providers' forms begin with the name of their models.
        chat_completions: lambda: chat_loop(rule.partition("_")[0]),
        responses: responses_loop,
        generate_content: gemini_loop,
        ollama_chat: ollama_loop,
    }[api]()
    with StandIn(api) as server:
        server.script = [Step("Fine")]
        urlopen(server.url, json.dumps(request).encode()).close()
        BREAKS[api][rule](log)
        with pytest.raises(HTTPError, match="400") as refused:
            urlopen(server.url, json.dumps(request).encode())
        with refused.value as answer:
            message = json.load(answer)["error"]["message"]
    assert message == f"Refused by {rule}: {api.RULES[rule].source}"
