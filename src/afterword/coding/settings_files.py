"""Adds Afterword's entries to another program's settings file, or takes them out again."""

import codecs
import json
import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from afterword.base.files import whole_file
from afterword.coding import clients, sessions
from afterword.coding.clients import Entry
from afterword.errors import InvalidInputError, StorageError


@dataclass(frozen=True, slots=True)
class Change:
    """What a file holds and is to hold. None stands for no file."""

    path: Path
    before: bytes | None
    after: bytes | None
    # A line for each entry that comes or goes.
    lines: tuple[str, ...]
    is_undo: bool

    def apply(self) -> None:
        """Write the file, and keep what it first held until the change is undone."""
        first, path = _first_version(self.path), self.path.resolve()
        try:
            if not self.is_undo and not first.exists():
                with whole_file(first) as partial:
                    partial.write_bytes(self.before or b"")
            if self.after is None:
                path.unlink(missing_ok=True)
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                with whole_file(path) as partial:
                    partial.write_bytes(self.after)
                    if self.before is not None:
                        shutil.copymode(path, partial)
            if self.is_undo:
                first.unlink(missing_ok=True)
        except OSError as error:
            raise StorageError(f"{path} cannot be written: {error.strerror or error}.") from error


def _first_version(path: Path) -> Path:
    return sessions.state_folder("settings") / f"{sessions.digest(str(path))}{path.suffix}"


def adding(path: Path, entries: Sequence[Entry]) -> Change:
    before = _read(path)
    try:
        settings = _parsed(path, before, entries)
    except InvalidInputError as error:
        wanted = "\n".join(_line("", one, one.value) for one in entries)
        raise InvalidInputError(f"{error} Mend it, or add this by hand:\n{wanted}") from None
    lines = []
    for entry in entries:
        if (present := _present(settings, entry)) == [entry.value]:
            continue
        lines += [_line("-", entry, _without_secrets(one)) for one in present]
        lines.append(_line("+", entry, entry.value))
        section = _section(settings, entry.section)
        if entry.is_hook:
            own = {"hooks": [entry.value]} if entry.is_grouped else entry.value
            section[entry.name] = [*_other_hooks(section, entry), own]
            if not entry.is_grouped:
                settings.setdefault("version", 1)  # Cursor reads no file of hooks without it.
        else:
            section[entry.name] = entry.value
    after = _dumped(path, settings, before) if lines else before
    return Change(path, before, after, tuple(lines), is_undo=False)


def removing(path: Path, entries: Sequence[Entry]) -> Change:
    before, first = _read(path), _read(_first_version(path))
    settings, original, lines = _parsed(path, before, entries), _parsed(path, first, entries), []
    for entry in entries:
        present = _present(settings, entry)
        if not present or not (entry.is_hook or clients.is_own_server(present[0])):
            continue
        lines += [_line("-", entry, _without_secrets(one)) for one in present]
        section, earlier = settings[entry.section], original.get(entry.section, {}).get(entry.name)
        if entry.is_hook and ((others := _other_hooks(section, entry)) or earlier == []):
            section[entry.name] = others
        elif not entry.is_hook and earlier is not None and not clients.is_own_server(earlier):
            section[entry.name] = earlier
            lines.append(_line("+", entry, _without_secrets(earlier)))
        else:
            del section[entry.name]
        if not section and original.get(entry.section) != {}:
            del settings[entry.section]
    # Cursor's `version` goes too, unless hooks that were added since then need it.
    if lines and "version" not in original and {**original, "version": 1} == settings:
        del settings["version"]
    after = _dumped(path, settings, before) if lines else before
    if lines and first is not None and settings == original:
        # A file that only Afterword has changed gets its very bytes back.
        is_commented = path.suffix == ".toml" and (after or b"").split() != first.split()
        after = after if is_commented else first or None
    return Change(path, before, after, tuple(lines), is_undo=True)


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise StorageError(f"{path} cannot be read: {error.strerror or error}.") from error


def _parsed(path: Path, content: bytes | None, entries: Sequence[Entry]) -> Any:
    is_toml = path.suffix == ".toml"
    load: Callable[[str], Any] = tomlkit.parse if is_toml else json.loads
    try:
        text = (content or b"").decode("utf-8-sig")
        settings = load(text if text.strip() or is_toml else "{}")
    except (ValueError, TOMLKitError, RecursionError) as error:
        kind = "valid TOML" if is_toml else "plain JSON, without comments"
        raise InvalidInputError(f"{path} is not {kind}: {error}. Nothing was changed.") from None
    for entry in entries:
        section = settings.get(entry.section, {}) if isinstance(settings, dict) else None
        if not isinstance(section, dict) or (
            entry.is_hook and not isinstance(section.get(entry.name, []), list)
        ):
            raise InvalidInputError(
                f"{path} has no place for {entry.section}.{entry.name}, since something of "
                "another form stands there. Nothing was changed."
            )
    return settings


def _dumped(path: Path, settings: Any, before: bytes | None) -> bytes:
    """Write settings in the manner of the file that they came from."""
    before = before or b""
    if path.suffix == ".toml":
        text = tomlkit.dumps(settings).replace("\r\n", "\n")
    else:
        indent = re.search(rb'\n([ \t]+)"', before)
        text = json.dumps(settings, indent=indent[1].decode() if indent else 2, ensure_ascii=False)
        text += "\n" * (not before or before.endswith(b"\n"))
    text = text.replace("\n", "\r\n") if b"\r\n" in before else text
    mark = codecs.BOM_UTF8 if before.startswith(codecs.BOM_UTF8) else b""
    return mark + text.encode(errors="backslashreplace")


def _section(settings: Any, name: str) -> Any:
    if name not in settings:
        is_toml = isinstance(settings, tomlkit.TOMLDocument)
        settings[name] = tomlkit.table(is_super_table=True) if is_toml else {}
    return settings[name]


def _hooks_of(group: object) -> list[Any]:
    hooks = group.get("hooks", [group]) if isinstance(group, dict) else None
    return hooks if isinstance(hooks, list) else []


def _present(settings: Any, entry: Entry) -> list[Any]:
    """Return what stands in an entry's place now."""
    found = settings.get(entry.section, {}).get(entry.name)
    if entry.is_hook:
        hooks = (one for group in found or () for one in _hooks_of(group))
        return list(filter(clients.is_own_hook, hooks))
    return [] if found is None else [found]


def _other_hooks(section: Any, entry: Entry) -> list[Any]:
    """Return the groups of an event's hooks, without Afterword's own hook."""
    kept = []
    for group in section.get(entry.name, ()):
        others = [one for one in _hooks_of(group) if not clients.is_own_hook(one)]
        if len(others) == len(_hooks_of(group)):
            kept.append(group)
        elif others:
            kept.append({**group, "hooks": others})
    return kept


def _without_secrets(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: "…" if key in ("env", "headers") else one for key, one in value.items()}


def _line(sign: str, entry: Entry, value: object) -> str:
    shown = json.dumps(value, ensure_ascii=False, default=str)
    return f"  {sign} {entry.section}.{entry.name}: {shown}"
