"""Keeps the owner's own words, in one thread for each set of people that they were said to."""

import hashlib
from collections.abc import Iterable, Sequence, Set

from afterword import Hit, Memory, Message, Scope
from afterword.mail import archive
from afterword.mail.parsing import Email

# The owner's usual style is told from mail to at least this many different people.
_LEAST_AUDIENCES = 3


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

    def answers(self, person: str, case_ids: Sequence[str]) -> list[str]:
        said = self.scope.thread(person).messages(last=50)
        return [one.text for one in said if one.id.startswith(tuple(f"{x}-" for x in case_ids))]

    def _threads_read_by(self, readers: Set[str]) -> list[str]:
        """Name the threads that all of these people got, those with the fewest others first."""
        found = {name: to for name, to in self._audiences.items().items() if readers <= set(to)}
        return sorted(found, key=lambda name: len(found[name]))

    def said_to(self, readers: Set[str], query: str, limit: int) -> list[Hit]:
        """Find the owner's mail that all of these people got."""
        if not (threads := self._threads_read_by(readers)):
            return []
        found = self.scope.recall(query, kind="message", thread=threads, limit=limit, floor=False)
        return [one for one in found if "said_to" in one.metadata and one.thread in threads]

    def _worded(self, thread: str, limit: int) -> list[Message]:
        latest = reversed(self.scope.thread(thread).messages(last=limit))
        return [one for one in latest if one.metadata.get("is_own_wording")]

    def own_wording(self, readers: Set[str], limit: int) -> list[Message]:
        """Return the owner's latest own wordings for the audience most like these people."""
        each = (self._worded(one, limit) for one in self._threads_read_by(readers)[:limit])
        return next(filter(None, each), [])

    def usual_wording(self, limit: int) -> list[Message]:
        """Return one email to each of the latest audiences, so that no friend sets the tone."""
        threads = list(self.scope.threads())
        threads.sort(key=lambda one: one.last_at.timestamp() if one.last_at else 0)
        found = [one for each in threads[-limit:] for one in self._worded(each.name, 3)[:1]]
        return found if len(found) >= _LEAST_AUDIENCES else []

    def drop_erased(self) -> None:
        """Delete what was said only to people whose scopes have been erased."""
        # In this order, mail that another process keeps meanwhile cannot seem to be erased.
        audiences, known = self._audiences.items(), archive.senders(self._memory, self._user)
        for name, people in audiences.items():
            if people and known.isdisjoint(people):
                self.scope.thread(name).delete()
                self._audiences.set(name, None)
