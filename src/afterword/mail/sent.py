"""Keeps the owner's own words, in one thread for each set of people that they were said to."""

import hashlib
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from afterword import Hit, Memory, Message, Scope
from afterword.mail import archive
from afterword.mail.parsing import Email

Words = Hit | Message


def _first(limit: int, *sources: Iterable[Words]) -> list[Words]:
    found: dict[str, Words] = {}
    for one in chain(*sources):
        found.setdefault(one.id, one)
        if len(found) == limit:
            break
    return list(found.values())


class SentMail:
    """The scope `<user>/sent`. No prompt takes it for something that holds for everyone."""

    def __init__(self, memory: Memory, user: Scope) -> None:
        self._memory, self._user = memory, user
        self.scope = memory.scope(*user.labels, "sent")
        self._audiences = user.values("mail-audiences")

    def _thread_for(self, people: Iterable[str]) -> str:
        people = sorted(set(people))
        name = ", ".join(people) or "nobody"
        if len(name) > 200:
            name = f"{name[:150]}… {hashlib.sha256(name.encode()).hexdigest()[:12]}"
        if self._audiences.get(name) is None:
            # This gives each person a scope, whose erasure then shows that they are to go.
            for one in people:
                person = self._memory.scope(*archive.sender_labels(self._user, one))
                person.values("mail").set("written_to", True)
            self._audiences.set(name, people)
        return name

    def add(self, email: Email, people: list[str], *, is_own_wording: bool) -> str:
        """Keep a sent email, and return the name of its thread."""
        thread = self._thread_for(people)
        message = archive.as_message(email, said_to=people, is_own_wording=is_own_wording)
        self.scope.thread(thread).add(message)
        return thread

    def add_answer(self, id: str, person: str, words: str) -> None:
        """Keep what the owner told the assistant about one person's mail."""
        message = {"role": "user", "id": id, "content": words, "metadata": {"about": person}}
        self.scope.thread(self._thread_for([person])).add(message)

    def said_to(self, person: str, query: str, limit: int) -> list[Words]:
        """Find the owner's words to a person: the nearest to a query, then the latest."""
        threads = [name for name, people in self._audiences.items().items() if person in people]
        if not threads:
            return []
        near = self.scope.recall(query, kind="message", thread=threads, limit=limit, floor=False)
        return _first(limit, near, self._latest(set(threads), limit))

    def own_wording(self, limit: int) -> list[str]:
        """Return the texts of the latest emails that the owner worded, to anyone."""
        own = (one for one in self._latest(None, limit) if one.metadata.get("is_own_wording"))
        return [archive.as_email(one).text for one in islice(own, limit)]

    def _latest(self, names: set[str] | None, limit: int) -> Iterator[Message]:
        threads = [one for one in self.scope.threads() if names is None or one.name in names]
        threads.sort(key=lambda one: one.last_at.timestamp() if one.last_at else 0, reverse=True)
        ends = (self.scope.thread(one.name).messages(last=limit) for one in threads[:limit])
        yield from sorted(chain.from_iterable(ends), key=lambda one: one.at, reverse=True)

    def drop_erased(self) -> None:
        """Delete what was said only to people whose scopes have been erased."""
        # In this order, mail that another process keeps meanwhile cannot seem to be erased.
        audiences, known = self._audiences.items(), archive.senders(self._memory, self._user)
        for name, people in audiences.items():
            if people and known.isdisjoint(people):
                self.scope.thread(name).delete()
                self._audiences.set(name, None)
