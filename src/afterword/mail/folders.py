"""Finds where emails are now in an IMAP account, and shows their triage as labels or folders."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from afterword.mail.cases import TRIAGES, Case
from afterword.mail.config import Config
from afterword.mail.errors import MailError

_GMAIL, _MOST_UIDS = "X-GM-EXT-1", 500


@dataclass(frozen=True, slots=True)
class Sighting:
    # This is "inbox", "trash", "junk", "elsewhere", or the triage whose folder holds the email.
    where: str
    place: list[Any] | None = None
    is_answered: bool = False
    labels: list[str] = field(default_factory=list)


def name_of(triage: str) -> str:
    return f"Afterword-{triage.title()}"


class Folders:
    """The account as one connection sees it."""

    def __init__(self, config: Config, client: Any) -> None:
        self._config, self._client = config, client
        self._names = {"inbox": config.folder}
        if config.show_triage == "folders":
            # Some servers keep all folders below the inbox.
            spaces = client.namespace().personal if client.has_capability("NAMESPACE") else None
            prefix = spaces[0][0] if spaces else ""
            self._names |= {one: prefix + name_of(one) for one in TRIAGES}

    def find(
        self, cases: list[Case], message_id: Callable[[Case], str | None]
    ) -> dict[str, Sighting]:
        """Look for each email where it last was, and by its Message-ID only if it has moved."""
        found: dict[str, Sighting] = {}
        folders = {where: name for where, name in self._names.items() if self._exists(name)}
        for where, name in folders.items():
            here = [name, self._select(name)]
            uids = {one.place[2]: one.id for one in cases if one.place and one.place[:2] == here}
            found |= self._sightings(where, here, uids)
        lost = {one.id: id for one in cases if one.id not in found and (id := message_id(one))}
        for where, use in (("junk", rb"\Junk"), ("trash", rb"\Trash")) if lost else ():
            if name := self._client.find_special_folder(use):
                folders[where] = name
        for where, name in folders.items() if lost else ():
            here, uids = [name, self._select(name)], {}
            for id in lost.keys() - found.keys():
                if hits := self._client.search(["UNDELETED", "HEADER", "Message-ID", lost[id]]):
                    uids[max(hits)] = id
            found |= self._sightings(where, here, uids)
        return {id: Sighting("elsewhere") for id in lost} | found

    def asking(self) -> set[str]:
        """Return the Message-IDs in the folder that asks for a draft, which is mostly empty."""
        if not self._exists(name := self._names["respond"]):
            return set()
        self._select(name)
        found = self._client.fetch(self._client.search(["UNDELETED"])[-_MOST_UIDS:], ["ENVELOPE"])
        ids = (one[b"ENVELOPE"].message_id or b"" for one in found.values())
        return {one.decode(errors="replace") for one in ids}

    def _exists(self, name: str) -> bool:
        return name == self._config.folder or bool(self._client.folder_exists(name))

    def _select(self, name: str) -> int:
        return int(self._client.select_folder(name, readonly=True)[b"UIDVALIDITY"])

    def _sightings(self, where: str, here: list[Any], ids: dict[int, str]) -> dict[str, Sighting]:
        def having(*criteria: str) -> set[int]:
            uids = list(map(str, ids))
            sets = (",".join(uids[at : at + _MOST_UIDS]) for at in range(0, len(uids), _MOST_UIDS))
            return {uid for one in sets for uid in self._client.search(["UID", one, *criteria])}

        key = "X-GM-LABELS" if self._client.has_capability(_GMAIL) else "KEYWORD"
        shown = TRIAGES if self._config.show_triage == "labels" else ()
        answered, labelled = having("ANSWERED"), {x: having(key, name_of(x)) for x in shown}
        return {
            ids[uid]: Sighting(
                where, [*here, uid], uid in answered, [x for x in shown if uid in labelled[x]]
            )
            for uid in having("UNDELETED") & ids.keys()
        }

    def require_support(self) -> None:
        client, mode = self._client, self._config.show_triage
        if mode == "folders" and not client.has_capability("MOVE"):
            raise MailError('The server cannot move mail. Try `show_triage = "labels"`.')
        if mode == "labels" and not client.has_capability(_GMAIL):  # noqa: SIM102
            if rb"\*" not in client.select_folder(self._config.folder).get(b"PERMANENTFLAGS", ()):
                raise MailError('The server keeps no labels. Try `show_triage = "folders"`.')

    def show(self, cases: Iterable[Case]) -> Iterator[tuple[Case, list[Any]]]:
        """Label or file each email by its triage, and yield its place after that."""
        self.require_support()
        by_folder = defaultdict(list)
        for case in cases:
            assert case.place is not None
            by_folder[tuple(case.place[:2])].append(case)
        for name in self._names.values():
            if not self._exists(name):
                self._client.create_folder(name)
                self._client.subscribe_folder(name)
        for (name, validity), some in by_folder.items():
            if self._client.select_folder(name)[b"UIDVALIDITY"] == validity:
                yield from ((one, self._show(one)) for one in some)

    def _show(self, case: Case) -> list[Any]:
        assert case.place is not None and case.triage is not None
        client, (folder, _, uid) = self._client, case.place
        if self._config.show_triage == "labels":
            remove, add = client.remove_flags, client.add_flags
            if client.has_capability(_GMAIL):
                remove, add = client.remove_gmail_labels, client.add_gmail_labels
            remove([uid], [name_of(one) for one in TRIAGES if one != case.triage])
            add([uid], [name_of(case.triage)])
            return case.place
        # What needs the owner stays in the inbox, where their phone shows it.
        stays = case.triage == "respond" or (case.triage == "notify" and case.is_urgent)
        if (wanted := self._names["inbox" if stays else case.triage]) == folder:
            return case.place
        client.move([uid], wanted)
        return [wanted, 0, 0]
