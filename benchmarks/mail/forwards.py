"""How much of Enron's forwarded mail reaches the triage prompt, and what that prompt costs."""

import email
import re
from statistics import mean

from langchain_core.messages import AIMessage

from afterword.base.language.tokens import count_tokens
from afterword.mail import parsing
from afterword.mail.config import Config
from afterword.mail.triage import Classifier
from benchmarks import datasets
from benchmarks.kinds import enron

FORWARD = re.compile(r"(?i)\s*fwd?\b")
BOUNDARY = re.compile(r"(?im)^.*(?:original message|forwarded by|forwarded message)|^[ >]*From:")
HEADER = re.compile(r"(?im)^[ >\t]*(?:from|sent|to|cc|subject|date):|@|-----")


class Recorder:
    """Stands in for a model, to keep the prompt that it is sent."""

    prompt = ""

    def with_structured_output(self, *arguments, **options):
        raise NotImplementedError

    def invoke(self, messages):
        self.prompt = "\n".join(one.text for one in messages)
        return AIMessage('{"triage": "notify", "reason": ""}')


def words(text: str) -> list[str]:
    return re.findall(r"[A-Za-z]+", text)


def opening(body: str) -> str | None:
    """Return the first eight words of the first paragraph of prose in the forwarded part."""
    if boundary := BOUNDARY.search(body):
        for paragraph in re.split(r"\n[ >]*\n", body[boundary.start() :]):
            if not HEADER.search(paragraph) and len(found := words(paragraph)) >= 8:
                return " ".join(found[:8])
    return None


def main() -> None:
    options = datasets.arguments(__doc__).parse_args()
    tokens, forward_tokens, hidden, reached = [], [], [], []
    for raw, _ in enron.messages(options.data):
        message, parsed, model = email.message_from_bytes(raw), parsing.parse(raw), Recorder()
        Classifier(Config(address="owner@example.com"), None, model).classify(parsed)
        tokens.append(count_tokens(model.prompt))
        if FORWARD.match(message["Subject"] or ""):
            body = message.get_payload(decode=True).decode(errors="replace").replace("\r", "")
            forward_tokens.append(tokens[-1])
            # The assistant keeps 20,000 characters of a message.
            hidden.append(len(words(parsed.text)) < len(words(body[:20_000])) / 2)
            if first := opening(body):
                reached.append(first in " ".join(words(model.prompt)))
    print(f"Forwards that lose most of their words to stripping: {sum(hidden)} of {len(hidden)}")
    print(f"Forwarded texts whose opening is in the prompt: {sum(reached)} of {len(reached)}")
    print(f"Prompt tokens: {mean(tokens):.0f} over {len(tokens)} messages")
    print(f"Prompt tokens of a forward: {mean(forward_tokens):.0f}")


if __name__ == "__main__":
    main()
