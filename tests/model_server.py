"""A scripted server on loopback that answers in the shapes of OpenAI, Anthropic and Ollama.

It checks nothing. It needs only the standard library, so it runs wherever Afterword does.
"""

import json
import secrets
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

READ, WRITTEN = 100, 50


@dataclass
class Reply:
    text: str = ""
    # One of "stop", "length", "refusal" and "filter"; or for the Responses API, "failed".
    finish: str = "stop"
    # The arguments of each tool to call, by its name.
    calls: dict = field(default_factory=dict)
    # The message of an error with the status 400, to send in place of a reply.
    error: str | None = None


def new_id(prefix):
    return f"{prefix}_{secrets.token_hex(6)}"


def chat_completions(reply):
    refused = reply.finish == "refusal"
    message = {"role": "assistant", "content": None if refused else reply.text or None}
    message |= {"refusal": reply.text} if refused else {}
    calls = [
        {"id": new_id("call"), "type": "function", "function": function}
        for name, arguments in reply.calls.items()
        for function in [{"name": name, "arguments": json.dumps(arguments)}]
    ]
    message |= {"tool_calls": calls} if calls else {}
    reasons = {"length": "length", "filter": "content_filter"}
    reason = reasons.get(reply.finish, "tool_calls" if calls else "stop")
    return {
        "object": "chat.completion",
        "created": 1,
        "choices": [{"index": 0, "finish_reason": reason, "message": message}],
        "usage": {"prompt_tokens": READ, "completion_tokens": WRITTEN, "total_tokens": 150},
    }


def responses(reply):
    part = {"type": "output_text", "text": reply.text, "annotations": []}
    part = {"type": "refusal", "refusal": reply.text} if reply.finish == "refusal" else part
    message = {"type": "message", "role": "assistant", "status": "completed", "content": [part]}
    output = [{**message, "id": new_id("msg")}] if reply.text else []
    for name, arguments in reply.calls.items():
        call = {"name": name, "arguments": json.dumps(arguments), "call_id": new_id("call")}
        output.append({"type": "function_call", "id": new_id("fc"), **call})
    reason = {"length": "max_output_tokens", "filter": "content_filter"}.get(reply.finish)
    failure = {"code": "server_error", "message": reply.text} if reply.finish == "failed" else None
    return {
        "object": "response",
        "created_at": 1,
        "status": "failed" if failure else "incomplete" if reason else "completed",
        "error": failure,
        "incomplete_details": reason and {"reason": reason},
        "output": output,
        "usage": {
            "input_tokens": READ,
            "output_tokens": WRITTEN,
            "total_tokens": 150,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }


def anthropic_messages(reply):
    content = [{"type": "text", "text": reply.text}] if reply.text else []
    for name, arguments in reply.calls.items():
        content.append(
            {"type": "tool_use", "id": new_id("toolu"), "name": name, "input": arguments}
        )
    reasons = {"length": "max_tokens", "refusal": "refusal"}
    return {
        "type": "message",
        "role": "assistant",
        "content": content,
        "stop_reason": reasons.get(reply.finish, "tool_use" if reply.calls else "end_turn"),
        "usage": {"input_tokens": READ, "output_tokens": WRITTEN},
    }


def ollama_chat(reply):
    calls = [{"function": {"name": name, "arguments": one}} for name, one in reply.calls.items()]
    return {
        "message": {"role": "assistant", "content": reply.text, "tool_calls": calls or None},
        "done": True,
        "done_reason": reply.finish,
        "prompt_eval_count": READ,
        "eval_count": WRITTEN,
    }


SHAPES = {
    "/v1/chat/completions": chat_completions,
    "/v1/responses": responses,
    "/v1/messages": anthropic_messages,
    "/api/chat": ollama_chat,
}


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def server_sent(events):
    named = ((f"event: {one['type']}\n" if "type" in one else "", one) for one in events)
    return "".join(f"{name}data: {json.dumps(one)}\n\n" for name, one in named)


def chat_stream(answer):
    (choice,) = answer["choices"]
    said = choice["message"]
    deltas = [{"role": "assistant"}, *({"content": one} for one in halves(said["content"] or ""))]
    calls = enumerate(said.get("tool_calls", ()))
    deltas += [{"tool_calls": [{"index": place, **call}]} for place, call in calls]
    choices = [{"index": 0, "delta": one} for one in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]})
    chunk = {**answer, "object": "chat.completion.chunk"}
    return server_sent({**chunk, "choices": [one]} for one in choices)


def responses_stream(answer):
    begun = {**answer, "status": "in_progress", "output": []}
    events = [("response.created", begun), ("response.completed", answer)]
    return server_sent({"type": kind, "response": response} for kind, response in events)


def anthropic_stream(answer):
    events = [{"type": "message_start", "message": {**answer, "content": [], "stop_reason": None}}]
    for index, block in enumerate(answer["content"]):
        if block["type"] == "text":
            empty = {"text": ""}
            deltas = [{"type": "text_delta", "text": one} for one in halves(block["text"])]
        else:
            empty, pieces = {"input": {}}, halves(json.dumps(block["input"]))
            deltas = [{"type": "input_json_delta", "partial_json": one} for one in pieces]
        events.append(
            {"type": "content_block_start", "index": index, "content_block": block | empty}
        )
        events += [{"type": "content_block_delta", "index": index, "delta": one} for one in deltas]
        events.append({"type": "content_block_stop", "index": index})
    end = {"delta": {"stop_reason": answer["stop_reason"]}, "usage": answer["usage"]}
    return server_sent([*events, {"type": "message_delta", **end}, {"type": "message_stop"}])


def ollama_stream(answer):
    said = answer["message"]
    pieces = [{"content": one} for one in halves(said["content"])]
    pieces.append({"content": "", "tool_calls": said["tool_calls"]})
    chunks = [{"message": {"role": "assistant", **one}, "done": False} for one in pieces]
    chunks.append({**answer, "message": {"role": "assistant", "content": ""}})
    return "".join(f"{json.dumps(one)}\n" for one in chunks)


STREAMS = {
    "/v1/chat/completions": chat_stream,
    "/v1/responses": responses_stream,
    "/v1/messages": anthropic_stream,
    "/api/chat": ollama_stream,
}


class ModelServer(ThreadingHTTPServer):
    """Gives the replies of `script` in order, and keeps each request's body in `requests`.

    `script` may also be a function from a request's body to its reply.
    """

    def __init__(self, script=()):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script, self.requests = script, []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def environment(self):
        """The variables that send every SDK here, and keep the frameworks from calling home."""
        return {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": "unused",
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": "unused",
            "OLLAMA_HOST": self.url,
            "OPENAI_AGENTS_DISABLE_TRACING": "1",
            "PYDANTIC_AI_NO_BANNER": "1",
            "PYDANTIC_AI_NO_VERSION_CHECK": "1",
        }


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(body)
        script = self.server.script
        reply = script(body) if callable(script) else script.pop(0)
        reply = reply if isinstance(reply, Reply) else Reply(reply)
        path = self.path.partition("?")[0]
        answer = {"id": new_id("resp"), "model": body["model"], **SHAPES[path](reply)}
        data = json.dumps({"error": {"message": reply.error}} if reply.error else answer).encode()
        is_streamed = body.get("stream") and not reply.error
        data = STREAMS[path](answer).encode() if is_streamed else data
        self.send_response(400 if reply.error else 200)
        self.send_header("content-type", "text/event-stream" if is_streamed else "application/json")
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)
