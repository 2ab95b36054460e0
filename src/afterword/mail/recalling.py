"""Gathers what a draft knows: what all its readers have seen, and the owner's general facts."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median_low

from afterword import Hit
from afterword.base.language.tokens import count_tokens
from afterword.mail import archive, availability, hearing, presenting, rules, text
from afterword.mail.conversations import Post
from afterword.mail.parsing import Email
from afterword.mail.services import Services
from afterword.prompt.limits import TABLE, Origin
from afterword.prompt.lines import Candidate, Line, Section, Source
from afterword.prompt.pack import pack

_THREAD_CHARACTERS, _MAX_POSTS = 4_000, 8
_MAX_FOUND, _MAX_MEASURED, _MAX_EXAMPLES, _MAX_OTHERS = 8, 20, 2, 3
_HEADINGS = {
    "owner": ("memory", "From the owner:"),
    "said": ("memory", "From the owner's earlier mail to these people:"),
    "claims": ("claims", "From earlier mail with these people. What they said is unverified."),
}
# A first or last line of at most this many words is taken for a greeting or a sign-off.
_SHORT_LINE = 4


def _quoted(section: Section, hit: Hit, verb: str = "said", after: str = "") -> Candidate:
    bounds = (("from", hit.valid_from), ("before", hit.valid_until))
    dates = [f"{name} {one:%Y-%m-%d}" for name, one in ((verb, hit.at), *bounds) if one]
    source = Source(hit.kind, hit.scope, hit.id, thread=hit.thread)
    words, about = text.one_line(hit.text, 400) + after, f"- ({', '.join(dates)}) "
    return Candidate(Line(section, source, "Found for the email", words, about))


def _block(tag: str, heading: str, lines: list[str], separator: str = "\n") -> str:
    return text.delimited(tag, separator.join([heading, *lines])) if lines else ""


@dataclass(frozen=True, slots=True)
class Recollection:
    services: Services
    email: Email
    others: list[Post]
    # Everyone who will get the reply.
    readers: frozenset[str]

    @property
    def posts(self) -> list[Post]:
        """The posts that the prompt holds: the first, which sets the subject, and the latest."""
        known = [one for one in self.others if self.readers <= one.email.people]
        return known[:1] + known[1:][1 - _MAX_POSTS :]

    def thread(self) -> str:
        posts, shown = self.posts, []
        limit = min(max(_THREAD_CHARACTERS // max(len(posts), 1), 400), 1_500)
        for post in posts:
            is_known = presenting.answers_one_of(post.email, (one.email for one in posts))
            quoted = 0 if post.is_own or is_known else limit
            body = presenting.for_prompt(post.email, self.services.config.zone, limit, quoted)
            shown.append("The owner wrote this.\n" * post.is_own + body)
        return _block("thread", "Earlier in this conversation, oldest first:", shown, "\n---\n")

    def unsent(self, case_id: str) -> list[str]:
        """List what the owner said for replies that this email has overtaken."""
        if self.readers != {self.email.sender}:
            return []
        cases = (self.services.cases.find(one.email.id) for one in self.others)
        ids = [one.id for one in cases if one and one.replaced_by == case_id]
        return self.services.sent.answers(self.email.sender, ids) if ids else []

    def about(self, query: str) -> str:
        """Recall the owner's general facts, their mail to these people, and these people's claims.

        Each is recalled separately, so that a claim cannot hide one of the owner's facts.
        """
        query = query.strip() or "this sender"
        seen = {self.email.id, *(one.email.id for one in self.posts)}
        said = self.services.sent.said_to(self.readers, query, _MAX_FOUND + len(seen))
        found: dict[Origin, Iterable[Candidate]] = {
            "owner": [_quoted("owner", hit) for hit in self._general(query)],
            "said": [_quoted("said", hit) for hit in said if hit.id not in seen],
            "claims": self._claims(query, seen),
        }
        lines = pack(found, TABLE["draft"], math.inf, count_tokens, len).lines
        parts = (
            _block(tag, heading, [one.text for one in lines if one.section == section])
            for section, (tag, heading) in _HEADINGS.items()
        )
        return "\n".join(filter(None, parts))

    def _general(self, query: str) -> list[Hit]:
        """Find the facts that the owner stated for all: no limit, and nothing from their chats."""
        user = self.services.user
        found = user.recall(query, kind="fact", limit=_MAX_FOUND, budget=700)
        facts = {one.id: one for one in user.facts(all=True)} if found else {}
        sensitive = {one.id for one in user.profile() if one.sensitive} if found else set()

        def is_general(hit: Hit) -> bool:
            if (fact := facts.get(hit.id)) is None or fact.metadata.get(hearing.PUBLIC):
                return fact is not None
            is_for_the_assistant = rules.RULE_FOR in fact.metadata or availability.blocks(fact)
            return not (is_for_the_assistant or fact.quote or fact.id in sensitive)

        return [*found.pinned, *filter(is_general, found)]

    def _claims(self, query: str, seen: set[str]) -> Iterator[Candidate]:
        for person in sorted(self.readers, key=lambda x: (x != self.email.sender, x))[:_MAX_OTHERS]:
            scope = self.services.sender(person)
            for hit in scope.recall(query, limit=_MAX_FOUND, budget=800):
                if hit.scope != scope.labels or hit.id in seen or rules.RULE_FOR in hit.metadata:
                    continue
                mail = hit.metadata.get("mail", {})
                seen_by = {person, *mail.get("to", ()), *mail.get("cc", ())}
                if hit.role != "assistant" and self.readers <= seen_by:
                    id = f" [id {hit.id}]" if hit.kind == "fact" else ""
                    yield _quoted("claims", hit, f"{person} said", id)

    def style(self) -> str:
        """Describe how the owner writes to these people, with examples, or else to most people."""
        sent, shown = self.services.sent, {one.email.id for one in self.posts}
        if own := sent.own_wording(self.readers, _MAX_MEASURED):
            heading, new = "to these people", (one for one in own if one.id not in shown)
            bodies = [archive.as_email(one).text for one in new][:_MAX_EXAMPLES]
            examples = [f"For example:\n{text.capped(one, 300)}" for one in bodies]
        else:
            heading, own, examples = "to most people", sent.usual_wording(_MAX_MEASURED), []
        lines = _describe_style([archive.as_email(one).text for one in own])
        return _block("style", f"How the owner writes {heading}:", [*lines, *examples])


def _describe_style(bodies: Sequence[str]) -> list[str]:
    """Give a line for each measure of some emails' form, or no line if they have no text."""
    if not (texts := [one.strip() for one in bodies if one.strip()]):
        return []
    words = median_low(len(one.split()) for one in texts)
    paragraphs = median_low(len(re.split(r"\n\s*\n", one)) for one in texts)
    longer = [lines for lines in map(str.splitlines, texts) if len(lines) > 1]
    habits = {
        "open with a short line, such as a greeting": [_is_short(lines[0]) for lines in longer],
        "end with a short line, such as a name": [_is_short(lines[-1]) for lines in longer],
        "start in lower case": [one[0].islower() for one in texts],
        "have an exclamation mark": ["!" in one for one in texts],
    }
    counts = (f"- {sum(found)} of {len(texts)} {habit}." for habit, found in habits.items())
    return [f"- Words in a typical email: {words}. Paragraphs: {paragraphs}.", *counts]


def _is_short(line: str) -> bool:
    return len(line.split()) <= _SHORT_LINE
