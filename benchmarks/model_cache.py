"""Keeps a chat model's answers in a file, so that a run which is repeated asks nothing twice."""

import json
import re
from pathlib import Path

from langchain_core.caches import BaseCache
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration

# These differ from one run to the next, and do not change an answer.
_PASSING = re.compile(r"It is \w{3} \d{4}-\d\d-\d\d")


class ModelCache(BaseCache):
    def __init__(self, file: Path | None) -> None:
        self.file = file
        lines = file.read_text().splitlines() if file and file.exists() else []
        self.known = dict(map(json.loads, lines))

    def lookup(self, prompt, llm_string):
        found = self.known.get(_PASSING.sub("", prompt))
        return found and [ChatGeneration(message=AIMessage(**found))]

    def update(self, prompt, llm_string, return_val):
        key, fields = _PASSING.sub("", prompt), {"content", "tool_calls", "usage_metadata"}
        self.known[key] = return_val[0].message.model_dump(include=fields)
        if self.file:
            with self.file.open("a") as file:
                print(json.dumps([key, self.known[key]]), file=file)

    def clear(self, **options):
        self.known.clear()
