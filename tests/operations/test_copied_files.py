"""What was removed stays out when its transcript is forked, or its notes are moved or copied."""

import io
import json
import shutil
import uuid
from datetime import timedelta

import pytest
from helpers import exported, texts
from sqlalchemy import select
from transcripts import Transcript

from afterword.agent import transcripts
from afterword.api.handles import handle_of
from afterword.storage import schema
from afterword.storage.migrations import format_3
from afterword.storage.tables import markers

SECRET = "Our client Norbeck is being sued."
FORKS = ["same ids", "forkedFrom", "new ids"]


def record(scope, chat):
    transcripts.record(handle_of(scope), chat.path, chat.id, transcripts.Cursor())


def said(scope):
    return [one.text for each in scope.threads() for one in scope.thread(each.name).messages()]


def begun(tmp_path):
    (chat := Transcript(tmp_path, tmp_path)).add("user", SECRET)
    chat.add("user", "Hello")
    chat.write({"type": "ai-title", "aiTitle": "Norbeck", "sessionId": chat.id})
    return chat


def forked(chat, tmp_path, way):
    fork = Transcript(tmp_path, tmp_path)
    for entry in map(json.loads, chat.path.read_text().splitlines()):
        if "uuid" in entry and way != "same ids":
            entry["forkedFrom"] = {"sessionId": chat.id, "messageUuid": entry["uuid"]}
            entry["uuid"] = str(uuid.uuid4()) if way == "new ids" else entry["uuid"]
        fork.write({**entry, "sessionId": fork.id})
    fork.add("user", "Carry on")
    return fork


REMOVALS = {
    "forget": lambda scope, chat: scope.forget(scope.thread(chat.id).messages()[0]),
    "delete": lambda scope, chat: scope.thread(chat.id).delete(),
    "prune": lambda scope, chat: scope.prune(timedelta(minutes=1)),
    "erase": lambda scope, chat: scope.erase(),
}


@pytest.mark.parametrize("way", FORKS)
@pytest.mark.parametrize("removal", REMOVALS)
def test_a_hook_records_only_what_is_new_in_a_fork(al, tmp_path, removal, way):
    record(al, chat := begun(tmp_path))
    REMOVALS[removal](al, chat)
    record(al, fork := forked(chat, tmp_path, way))
    record(al, forked(fork, tmp_path, way))
    record(al, chat)
    assert said(al).count("Carry on") == 2
    assert "Norbeck" not in exported(al)


@pytest.mark.parametrize("way", FORKS)
def test_a_fork_of_an_earlier_fork_restores_nothing_after_an_erase(memory, al, tmp_path, way):
    al.import_file((chat := begun(tmp_path)).path)
    record(al, fork := forked(chat, tmp_path, way))
    assert said(al) == [SECRET, "Hello", "Carry on"]
    memory.scope().erase()
    record(al, forked(fork, tmp_path, way))
    assert said(al) == ["Carry on"]


@pytest.mark.parametrize("way", FORKS)
def test_an_import_restores_what_was_erased_but_not_what_was_forgotten(al, tmp_path, way):
    al.import_file((chat := begun(tmp_path)).path)
    REMOVALS["forget"](al, chat)
    imported = al.import_file([chat.path, forked(chat, tmp_path, way).path])
    assert imported.skipped["memories that were forgotten here"] == 2
    assert said(al) == ["Hello", "Carry on"]
    assert "Norbeck" not in exported(al)
    al.erase()
    assert al.import_file(chat.path).messages == 2


def test_a_transcript_that_format_2_recorded_stays_erased(memory, tmp_path):
    kiln = memory.scope("me", "kiln-1a2b3c4d")
    record(kiln, chat := begun(tmp_path))
    with handle_of(kiln).core.database.transaction(write=True) as connection:
        connection.execute(schema.threads.update().values(origin=None))
        format_3.backfill(connection)
    kiln.erase()
    record(kiln, forked(chat, tmp_path, "same ids"))
    assert said(kiln) == ["Carry on"]


def test_no_hash_of_a_text_outlasts_an_erase(memory, al, tmp_path):
    (chat := Transcript(tmp_path, tmp_path)).add("user", SECRET, uuid=None)
    record(al, chat)
    al.import_file(chat.path)
    al.import_file(io.BytesIO(b"# Home\n5521"))
    al.forget(*al.facts())
    al.erase()
    with handle_of(al).core.database.transaction(write=False) as connection:
        assert not connection.execute(select(schema.forgotten)).all()
        kept = connection.scalars(select(schema.removed_histories.c.subject))
        assert set(map(bytes, kept)) == {markers.of_title(chat.id)}


def moved(way, folder):
    if way == "renamed":
        return folder.rename(folder.with_name(folder.name + "-2027"))
    if way == "copied":
        return shutil.copytree(folder, folder.with_name(folder.name + " (1)"))
    return shutil.make_archive(str(folder.with_name("notes (1)")), "zip", folder)


@pytest.mark.parametrize("way", ["renamed", "copied", "zipped"])
@pytest.mark.parametrize("more", ["", " Or so."])
def test_moved_notes_stay_forgotten_retired_and_corrected(al, tmp_path, way, more):
    def write(more):
        (folder / "home.md").write_text(f"# Home\nThe code is 5521.{more}")
        (folder / "me.md").write_text(f"# Job\nBaker.{more}\n# Pet\nCat.\n# Town\nGhent.")

    (folder := tmp_path / "notes").mkdir()
    write("")
    al.import_file(folder)
    home, job, pet, _ = al.facts()
    al.forget(home), al.retire(job), al.edit(pet, "Pet: Dog.")
    write(more)
    new = moved(way, folder)
    for _ in range(2):
        al.import_file(new)
        assert texts(al.facts()) == ["Pet: Dog.", "me > Town: Ghent."]


def test_a_lone_forgotten_note_stays_out_and_a_namesake_does_not(al, tmp_path):
    for name, text in {"ana": "Nuts", "bo": "Figs", "ana-old": "Nuts"}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "me.md").write_text(f"# Allergies\n{text}")
    al.import_file(tmp_path / "ana")
    al.forget(*al.facts())
    al.import_file([tmp_path / "bo", tmp_path / "ana-old"])
    (tmp_path / "ana-old" / "me.md").write_text("# Allergies\nNuts, mostly")
    al.import_file(tmp_path / "ana-old")
    assert texts(al.facts()) == ["me > Allergies: Figs"]


ALARM = "The alarm code is 5521."


@pytest.mark.parametrize(
    ("before", "name", "after"),
    [
        (ALARM, "home (1).md", ALARM),
        (f"{ALARM}\n# Bins\nTuesday", "house.md", f"{ALARM}\n# Bins\nTuesday"),
        (f"# Home\n## Alarm\n{ALARM}", "home.md", f"# House\n## Alarm\n{ALARM}"),
        (f"# To do: alarm\n{ALARM}", "home.md", f"# Done: alarm\n{ALARM}"),
        (f"# Note\nTuesday\n# Note\n{ALARM}", "home.md", f"# Note\n{ALARM}"),
        (f"# Note\nTuesday\n# Note\n{ALARM}", "home.md", f"# Alarm\n{ALARM}"),
    ],
)
def test_a_forgotten_note_stays_out_under_another_heading(al, tmp_path, before, name, after):
    (tmp_path / "home.md").write_text(before)
    al.import_file(tmp_path / "home.md")
    al.forget(*(one for one in al.facts() if ALARM in one.text))
    (tmp_path / name).write_text(after)
    assert al.import_file(tmp_path / name).skipped == {"memories that were forgotten here": 1}
    assert "5521" not in exported(al)


def test_other_notes_may_share_a_forgotten_notes_words(al, tmp_path):
    (folder := tmp_path / "notes").mkdir()
    (folder / "a.md").write_text("# Ana\nIs a vegetarian\n# Bins\nTuesday\n# Bo\nIs a vegetarian")
    al.import_file(folder)
    al.forget(*al.facts()[:2])
    (folder / "a.md").rename(folder / "b.md")
    (folder / "c.md").write_text("# Plants\nTuesday")
    al.import_file(folder)
    assert texts(al.facts()) == ["b > Bo: Is a vegetarian", "c > Plants: Tuesday"]


def chat_file(path, *rows):
    path.write_text("\n".join(json.dumps({"role": "user", **one}) for one in rows))
    return path


@pytest.mark.parametrize("id", [{}, {"id": "1"}, {"id": "3f2a9c1e-77b0-4d55"}])
@pytest.mark.parametrize("at", [{}, {"at": "2026-05-01T10:00"}, {"at": "2026-05-01T10:00+09:00"}])
def test_a_forgotten_message_stays_out_of_a_copy_of_its_file(memory, tmp_path, id, at):
    al = memory.scope("al", timezone="Europe/Berlin")
    file = chat_file(tmp_path / "c.jsonl", {"content": ALARM, **id, **at}, {"content": "Hello"})
    al.import_file(file)
    al.forget(al.thread("c").messages()[0])
    copy = shutil.copy(file, tmp_path / "c (1).jsonl")
    assert al.import_file(copy).skipped == {"memories that were forgotten here": 1}
    assert said(al) == ["Hello", "Hello"]
    al.erase()
    assert al.import_file(copy).messages == 2


def test_a_corrected_message_stays_out_in_each_of_its_wordings(al, tmp_path):
    rows = [{"id": "1", "content": one} for one in (ALARM, f"{ALARM} Or so.")]
    for row in rows:
        al.import_file(chat_file(tmp_path / "c.jsonl", row))
    al.forget("1")
    al.import_file([chat_file(tmp_path / f"{n}.jsonl", row) for n, row in enumerate(rows)])
    assert said(al) == []


def test_a_forgotten_messages_words_may_be_said_again(al, tmp_path):
    first = [{"content": ALARM, "at": "2026-05-01T10:00"}, {"content": "Yes"}]
    al.import_file(chat_file(tmp_path / "may.jsonl", *first))
    al.forget(*al.thread("may").messages(), *al.thread("live").add(SECRET))
    again = [{"content": ALARM, "at": "2026-06-01T10:00"}, {"content": "Yes"}, {"content": SECRET}]
    assert al.import_file(chat_file(tmp_path / "june.jsonl", *again)).messages == 3


def test_an_export_restores_the_copy_that_was_not_forgotten(al, tmp_path):
    row = {"content": ALARM, "at": "2026-05-01T10:00"}
    al.import_file([chat_file(tmp_path / f"{name}.jsonl", row) for name in "ab"])
    al.forget(*al.thread("a").messages())
    export = exported(al)
    al.erase()
    assert al.import_file(io.BytesIO(export.encode())).messages == 1
