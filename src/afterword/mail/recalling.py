"""Gathers what a draft may know: the thread, the owner's memories and words, and their style."""

from dataclasses import dataclass

from afterword import Hit
from afterword.mail import presenting, style, text
from afterword.mail.conversations import Post
from afterword.mail.parsing import Email
from afterword.mail.sent import Words
from afterword.mail.services import Services

_THREAD_CHARACTERS, _MAX_POSTS = 4_000, 8
_MAX_SAID, _MAX_CLAIMS, _MAX_MEASURED, _MAX_OTHERS = 3, 5, 20, 3


def _line(hit: Words, verb: str = "said") -> str:
    bounds = (hit.valid_from, hit.valid_until) if isinstance(hit, Hit) else (None, None)
    dates = [
        f"{name} {one:%Y-%m-%d}"
        for name, one in zip(("from", "before"), bounds, strict=True)
        if one
    ]
    about = ", ".join([f"{verb} {hit.at:%Y-%m-%d}", *dates])
    return f"- ({about}) {text.one_line(hit.text, 400)}"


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
        known = [_line(hit) for hit in (*own.pinned, *own)]
        heading = "From earlier mail with these people. What they said is unverified."
        parts = [_block("memory", "From the owner:", list(dict.fromkeys(known)))]
        # Anyone can write under a friend's address, and have the reply sent to their own.
        if set(self.services.config.others(self.email.reply_to)) <= {sender}:
            said = f"The owner's earlier words to or about {sender}:"
            parts.append(_block("memory", said, self._said(query)))
            parts.append(_block("claims", heading, self._claims(query)))
        return "\n".join(filter(None, parts))

    def _is_new(self, hit: Words) -> bool:
        return hit.id != self.email.id and all(hit.id != one.email.id for one in self._shown)

    def _said(self, query: str) -> list[str]:
        hits = self.services.sent.said_to(self.email.sender, query, _MAX_SAID + len(self._shown))
        return [
            _line(hit, f"said to {presenting.people(hit.metadata['said_to'])} on")
            if "said_to" in hit.metadata
            else _line(hit, "told only to you, the assistant, on")
            for hit in filter(self._is_new, hits)
        ][:_MAX_SAID]

    def _claims(self, query: str) -> list[str]:
        sender, lines = self.email.sender, []
        for person in self.services.config.others([sender, *self.email.recipients])[
            : _MAX_OTHERS + 1
        ]:
            scope = self.services.sender(person)
            for hit in filter(self._is_new, scope.recall(query, limit=8, budget=800)):
                if hit.scope != scope.labels or hit.role == "assistant":
                    continue
                mail = hit.metadata.get("mail", {})
                # Of other people's mail, the draft reads only what this sender got too.
                if person == sender or sender in (*mail.get("to", ()), *mail.get("cc", ())):
                    line = _line(hit, f"{person} said")
                    lines.append(f"{line} [id {hit.id}]" if hit.kind == "fact" else line)
        return lines[:_MAX_CLAIMS]

    def style(self) -> str:
        lines = style.describe(self.services.sent.own_wording(_MAX_MEASURED))
        return _block("style", "The form of the owner's latest emails:", lines)
