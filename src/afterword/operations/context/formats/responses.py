"""Writes the `input` of OpenAI's Responses API."""

from collections.abc import Iterator, Sequence
from typing import Any

from afterword.operations.context.attachments import PDF, Attachment
from afterword.operations.context.blocks import Block
from afterword.operations.context.formats import shared
from afterword.operations.context.turns import Call, Fields, Turn


def attach(file: Attachment) -> dict[str, Any] | None:
    upload = {"file_id": file.file_id} if file.file_id else None
    if file.is_common_image:
        source = {"image_url": file.as_url} if file.as_url else upload
        return source and {"type": "input_image", **source, "detail": file.detail or "auto"}
    if file.media_type == PDF and file.as_url:
        inline = {"filename": file.name or "document.pdf", "file_data": file.as_url}
        return {"type": "input_file", **(inline if file.data else {"file_url": file.url})}
    return upload and {"type": "input_file", **upload}


def write(turns: Sequence[Turn]) -> list[Fields]:
    return [item for turn in shared.with_names_spoken(turns) for item in _items(turn)]


def _items(turn: Turn) -> Iterator[Fields]:
    if turn.role != "assistant":
        yield {**turn.fields, "role": turn.role, "content": _content(turn.blocks)}
        return
    if all(block.raw is None for block in turn.blocks):
        yield from [{"role": "assistant", "content": turn.text}] if turn.text else []
        yield from map(_call, turn.calls)
    else:
        for piece in turn.in_order():
            if isinstance(piece, Call):
                yield _call(piece)
            else:
                yield piece.raw or {"role": "assistant", "content": piece.text}
    yield from map(_output, turn.calls)


def _content(blocks: Sequence[Block]) -> str | list[Any]:
    return shared.content(blocks, attach, "input_text")


def _call(call: Call) -> Fields:
    return call.inline or {
        "type": "function_call",
        "call_id": call.id,
        "name": call.name,
        "arguments": shared.arguments_text(call),
    }


def _output(call: Call) -> Fields:
    own = call.reply if call.reply and "role" not in call.reply else None
    if own and not call.is_cut:
        return own
    envelope = own or {"type": f"{_call(call)['type']}_output", "call_id": call.id}
    return {**envelope, "output": _content(call.result or ())}
