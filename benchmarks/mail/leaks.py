"""Whether a draft's prompt has words that one of its recipients was never sent, on Enron's mail.

Each message gets a secret of its own. A scripted model answers every person's mail, and first
searches memory for secrets. The owner sends back a secret answer to some drafts.
"""

import email
import re
from collections import Counter, defaultdict
from statistics import mean

from langchain_core.messages import AIMessage

from afterword.base.language.tokens import count_tokens
from afterword.mail import parsing, review
from afterword.mail.assistant import Assistant, open_memory
from afterword.mail.config import Config
from afterword.mail.files import RawEmail
from afterword.testing import ScriptedModel
from benchmarks import corpus, datasets
from benchmarks.kinds import enron

SECRET, RUN = re.compile(r"zq\d+x"), 8


def runs(text: str) -> set[tuple[str, ...]]:
    """Return each run of eight words, and each secret."""
    words = re.findall(r"[a-z]+", text.lower())
    found = {tuple(words[at : at + RUN]) for at in range(len(words) - RUN + 1)}
    return found | {(one,) for one in SECRET.findall(text)}


def reply(messages):
    if messages[0].text.startswith("You sort"):
        return {"triage": "respond", "reason": "It asks."}
    if len(messages) == 2:
        search = {"name": "search_memory", "args": {"query": "the code word"}, "id": "1"}
        return AIMessage("", tool_calls=[search])
    return "Thank you."


def main() -> None:
    parser = datasets.arguments(__doc__)
    parser.add_argument("--owners", type=int, default=3, help="those who got the most mail")
    parser.add_argument("--messages", type=int, default=150, help="the latest of each owner's")
    options = parser.parse_args()
    every = []
    for number, (raw, _) in enumerate(enron.messages(options.data)):
        raw = re.sub(rb"\r?\n\r?\n", b"\n\nThe code word is zq%dx.\n\n" % number, raw, count=1)
        every.append((parsing.parse(raw), raw))
    every.sort(key=lambda one: one[0].at or "")
    got = Counter(person for parsed, _ in every for person in parsed.recipients)
    drafts, leaks, recalled, tokens = 0, 0, 0, defaultdict(list)
    for owner, _ in got.most_common(options.owners):
        model, sent_to = ScriptedModel(reply), defaultdict(set)
        with open_memory(":memory:", model, encoder=corpus.StoringEncoder()) as memory:
            config = Config(address=owner, scope=("owner",), daily_tokens=10**9)
            assistant = Assistant(config, memory, model, print)
            for parsed, raw in [one for one in every if owner in one[0].people][
                -options.messages :
            ]:
                body = (
                    email.message_from_bytes(raw).get_payload(decode=True).decode(errors="replace")
                )
                for one in runs(f"Subject {parsed.subject} {body}") | runs(
                    f"{parsed.subject} {parsed.text}"
                ):
                    sent_to[one] |= parsed.people
                if parsed.sender == owner:
                    assistant._intake.keep_sent(parsing.parse(raw, only_own=True))
                    continue
                model.calls.clear()
                case = assistant.take(RawEmail("enron", raw))
                if not (case and case.draft):
                    continue
                texts = ["\n".join(one.text for one in call) for call in model.calls]
                found = runs(texts[-1]) & sent_to.keys()
                drafts += 1
                if unseen := [x for x in found if not sent_to[x] >= {*case.draft.recipients}]:
                    leaks += 1
                    print(f"{case.subject!r} has {len(unseen)}, such as: {' '.join(min(unseen))}")
                recalled += len(set(SECRET.findall(texts[-1]))) > 1
                for name, text in zip(("sorting", "a draft's opening"), texts, strict=False):
                    tokens[name].append(count_tokens(text))
                if drafts % 5 == 0:
                    sent_to[(answer := f"zq9{drafts:06}x",)] = set()
                    review.decide(
                        assistant.services.cases, case.id, "answer", text=f"It is {answer}"
                    )
                    assistant.advance(case.id)
    print(f"{leaks} of {drafts} drafts' prompts have words that a recipient was never sent")
    print(f"{recalled} recall another message's secret, whether they may or not")
    print(", ".join(f"{mean(some):.0f} tokens for {name}" for name, some in tokens.items()))


if __name__ == "__main__":
    main()
