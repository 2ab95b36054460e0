"""Gathers what a draft may know: the thread, the owner's memories and words, and their style."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from afterword import Hit
from afterword.base.language.tokens import count_tokens
from afterword.mail import presenting, style, text
from afterword.mail.conversations import Post
from afterword.mail.parsing import Email
from afterword.mail.sent import Words
from afterword.mail.services import Services
from afterword.prompt.candidates import Candidate
from afterword.prompt.limits import TABLE, Origin
from afterword.prompt.lines import Line, Section, Source
from afterword.prompt.pack import pack

_THREAD_CHARACTERS, _MAX_POSTS = 4_000, 8
_MAX_FOUND, _MAX_MEASURED, _MAX_OTHERS = 8, 20, 3
_UNVERIFIED = "From earlier mail with these people. What they said is unverified."


def _quoted(section: Section, hit: Words, verb: str = "said", after: str = "") -> Candidate:
    bounds = (hit.valid_from, hit.valid_until) if isinstance(hit, Hit) else (None, None)
    dates = [
        f"{name} {one:%Y-%m-%d}"
        for name, one in zip(("from", "before"), bounds, strict=True)
        if one
    ]
    about = ", ".join([f"{verb} {hit.at:%Y-%m-%d}", *dates])
    if isinstance(hit, Hit):
        source = Source(hit.kind, hit.scope, hit.id, thread=hit.thread)
    else:
        source = Source("message", (), hit.id, thread=hit.thread)
    words = text.one_line(hit.text, 400)
    return Candidate(Line(section, source, "Found for the email", words + after, f"- ({about}) "))


def _block(tag: str, heading: str, lines: list[str], separator: str = "\n") -> str:
    return text.fenced(tag, separator.join([heading, *lines])) if lines else ""


@dataclass(frozen=True, slots=True)
class Recollection:
    services: Services
    email: Email
    posts: list[Post]

    @property
    def _shown(self) -> list[Post]:
        """The posts that the prompt holds: the first, which sets the subject, and the latest."""
        return self.posts[:1] + self.posts[1:][1 - _MAX_POSTS :]

    def thread(self) -> str:
        limit = min(max(_THREAD_CHARACTERS // max(len(self._shown), 1), 400), 1_500)
        shown = []
        for post in self._shown:
            marks = ["The owner wrote this."] if post.is_own else []
            if not post.is_known_to([self.email.sender]) and post.email.automatic != "list":
                marks.append(f"It was not sent to {self.email.sender}.")
            is_known = presenting.answers_one_of(post.email, (one.email for one in self.posts))
            quoted = 0 if post.is_own or is_known else limit
            body = presenting.for_prompt(post.email, self.services.config.zone, limit, quoted)
            shown.append("\n".join([*marks, body]))
        return _block("thread", "Earlier in this conversation, oldest first:", shown, "\n---\n")

    def about(self, query: str) -> str:
        """Recall the owner's memories, their words to this sender, and these people's claims.

        Each is recalled separately, so that a claim cannot hide one of the owner's facts.
        """
        query, sender = query.strip() or "this sender", self.email.sender
        # The owner's chats may share this scope, and they were not said for any email's reader.
        own = self.services.user.recall(query, kind="fact", limit=6, budget=500)
        found: dict[Origin, Iterable[Candidate]] = {
            "owner": [_quoted("owner", hit) for hit in (*own.pinned, *own)]
        }
        # Anyone can write under a friend's address, and have the reply sent to their own.
        if set(self.services.config.others(self.email.reply_to)) <= {sender}:
            found |= {"said": self._said(query), "claims": self._claims(query)}
        lines = pack(found, TABLE["draft"], math.inf, count_tokens, len).lines
        blocks = {
            "owner": ("memory", "From the owner:"),
            "said": ("memory", f"The owner's earlier words to or about {sender}:"),
            "claims": ("claims", _UNVERIFIED),
        }
        parts = (
            _block(tag, heading, [one.text for one in lines if one.section == section])
            for section, (tag, heading) in blocks.items()
        )
        return "\n".join(filter(None, parts))

    def _is_new(self, hit: Words) -> bool:
        return hit.id != self.email.id and all(hit.id != one.email.id for one in self._shown)

    def _said(self, query: str) -> list[Candidate]:
        hits = self.services.sent.said_to(self.email.sender, query, _MAX_FOUND + len(self._shown))
        return [
            _quoted("said", hit, f"said to {presenting.people(hit.metadata['said_to'])} on")
            if "said_to" in hit.metadata
            else _quoted("said", hit, "told only to you, the assistant, on")
            for hit in filter(self._is_new, hits)
        ]

    def _claims(self, query: str) -> Iterator[Candidate]:
        sender = self.email.sender
        for person in self.services.config.others([sender, *self.email.recipients])[
            : _MAX_OTHERS + 1
        ]:
            scope = self.services.sender(person)
            for hit in filter(self._is_new, scope.recall(query, limit=_MAX_FOUND, budget=800)):
                if hit.scope != scope.labels or hit.role == "assistant":
                    continue
                mail = hit.metadata.get("mail", {})
                # Of other people's mail, the draft reads only what this sender got too.
                if person == sender or sender in (*mail.get("to", ()), *mail.get("cc", ())):
                    id = f" [id {hit.id}]" if hit.kind == "fact" else ""
                    yield _quoted("claims", hit, f"{person} said", id)

    def style(self) -> str:
        lines = style.describe(self.services.sent.own_wording(_MAX_MEASURED))
        return _block("style", "The form of the owner's latest emails:", lines)
