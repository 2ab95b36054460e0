"""Folders, archives, and the files of other programs."""

import io
import json
import random
import zipfile
from datetime import UTC, datetime
from pathlib import Path

import pytest
from helpers import assistant, texts, user
from markdown_it import MarkdownIt
from transcripts import KEY, Transcript, git, repository

from afterword import AfterwordWarning, InvalidInputError
from afterword.base import projects
from afterword.operations.transfer import gathering


def load(scope, content, **options):
    text = content if isinstance(content, str) else json.dumps(content)
    return scope.import_file(io.BytesIO(text.encode()), **options)


def zipped(files):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as opened:
        for name, content in files.items():
            is_ready = isinstance(content, str | bytes)
            opened.writestr(name, content if is_ready else json.dumps(content))
    return archive.getvalue()


def written(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def said(scope):
    every = (one for thread in scope.threads() for one in scope.thread(thread.name).messages())
    return [(one.role, one.text) for one in every]


def chatgpt(id, *turns):
    nodes = {}
    for place, (role, content, *flags) in enumerate(turns):
        content = {"parts": [content]} if isinstance(content, str) else content
        message = {"author": {"role": role}, "content": content, "metadata": dict(*flags)}
        nodes[f"{id}{place}"] = {
            "parent": f"{id}{place - 1}" if place else None,
            "message": message,
        }
    return {"id": id, "title": id, "create_time": 1750000000, "mapping": nodes}


EXPORT = {
    "conversations-000.json": [chatgpt("a", ("user", "Which flour?"))],
    "conversations-001.json": [chatgpt("b", ("user", "Which oven?"))],
    "user.json": {"email": "al@example.com"},
    "file-1/uploaded.csv": "text\nnot a chat\n",
    "__MACOSX/._conversations-000.json": b"\0\5",
}


@pytest.mark.parametrize("wrap", [lambda one: one, lambda one: zipped({"Chats/all.zip": one})])
def test_chatgpts_zip_is_imported_as_it_was_downloaded(al, wrap):
    imported = al.import_file(io.BytesIO(wrap(zipped(EXPORT))))
    assert said(al) == [("user", "Which flour?"), ("user", "Which oven?")]
    assert imported.skipped == {"files of a chat export other than its conversations": 2}


def test_what_chatgpt_did_not_show_is_left_out(al):
    cited = (
        'See \ue200entity\ue202["city","Ghent",0]\ue201 and '
        "\ue200url\ue202the map\ue202turn0\ue201."
        " \ue200cite\ue202turn0search1\ue201 Go【4:0†notes.pdf】 in 【May】."
    )
    turns = [
        ("user", {"content_type": "user_editable_context", "user_profile": "Bakes."}),
        ("user", "Earlier chats: …", {"is_visually_hidden_from_conversation": True}),
        ("user", "Where to?"),
        ("assistant", cited),
    ]
    empty = [{"title": "New", "create_time": 1}, {"id": "e", "mapping": None}]
    imported = load(al, [empty[0], chatgpt("a", *turns), empty[1]])
    assert said(al) == [
        ("user", "Where to?"),
        ("assistant", "See Ghent and the map. Go in 【May】."),
    ]
    assert sorted(imported.skipped.values()) == [2, 2]


@pytest.mark.parametrize(
    ("parents", "leaf", "kept"),
    [("-a-c", "b", "ab"), ("-a-c", None, "cd"), ("----", None, "abcd"), ("-a?c", None, "abcd")],
)
def test_a_claude_export_gives_the_branch_that_was_shown(al, parents, leaf, kept):
    messages = [
        {"uuid": id, "parent_message_uuid": parent, "sender": "human", "text": id}
        for id, parent in zip("abcd", parents, strict=True)
    ]
    load(al, {"uuid": "x", "current_leaf_message_uuid": leaf, "chat_messages": messages})
    assert "".join(text for _, text in said(al)) == kept


@pytest.mark.parametrize("keys", [("from", "value"), ("role", "content")])
def test_sharegpts_tools_are_not_the_user(al, keys):
    turns = [("human", "Who?"), ("function_call", {"name": "f"}), ("observation", "I am vegan.")]
    load(al, [{"conversations": [dict(zip(keys, one, strict=True)) for one in turns]}])
    assert said(al) == [("user", "Who?"), ("assistant", '{"name": "f"}'), ("tool", "I am vegan.")]
    assert not al.profile()
    assert len(al.thread(al.threads()[0].name).context(strategy="buffer")) >= 2


REFUSED = {
    "more than 3 files": {f"{number}.md": "x" for number in range(4)},
    "more than 1,000 bytes": {"a.json": " " * 600, "b.zip": zipped({"c.json": " " * 600})},
    "more than 5 entries": {f"{number}.png": "" for number in range(6)},
    "b.jsonl, line 2: Unknown role": {"a.md": "x", "b.jsonl": '{"text": "a"}\n{"role": "elf"}'},
    "holds no file": {"photo.png": ""},
    "a.json, line 1: expected a message.*'name, version'": {"a.json": {"name": "a", "version": 1}},
    "a spreadsheet": {"[Content_Types].xml": ""},
}


@pytest.mark.parametrize("cause", REFUSED)
def test_an_archive_is_refused_whole(memory, al, cause, monkeypatch):
    for name, limit in (("MAX_FILES", 3), ("MAX_UNPACKED_BYTES", 1_000), ("MAX_ENTRIES", 5)):
        monkeypatch.setattr(gathering, name, limit)
    with pytest.raises(InvalidInputError, match=f"{cause}.*Nothing was imported"):
        al.import_file(io.BytesIO(zipped(REFUSED[cause])))
    assert memory.scopes() == []


def test_a_damaged_archive_is_refused(al):
    whole = zipped({"a.csv": "text\n" + "".join(f"row {n}\n" for n in range(200))})
    for damaged in (whole[:-30], whole[:60] + b"\0" * 20 + whole[80:]):
        with pytest.raises(InvalidInputError, match="damaged"):
            al.import_file(io.BytesIO(damaged))


MONTHS = {
    "jan/chat.csv": "id,text\n1,Hello\n2,It is late\n",
    "feb/chat.csv": "id,text\n1,Hello\n2,I moved\n",
}


def test_files_of_one_name_get_their_own_threads(memory, tmp_path):
    folder = written(tmp_path / "logs", MONTHS | {"package.json": '{"a": 1}', ".git/a.md": "x"})
    with pytest.warns(AfterwordWarning, match="package.json"):
        memory.scope("a").import_file(folder)
    memory.scope("b").import_file([folder / name for name in MONTHS])
    for scope in map(memory.scope, "ab"):
        assert sorted(one.name for one in scope.threads()) == ["feb/chat", "jan/chat"]
        assert scope.facts() == []


def test_another_files_ids_are_refused_and_a_corrected_files_revise(al, tmp_path):
    jan, feb = (written(tmp_path, MONTHS) / name for name in MONTHS)
    al.import_file(jan)
    with pytest.raises(InvalidInputError, match=r"clash.*'chat'.*'2'.*--thread"):
        al.import_file(feb)
    for other in ("id,text\n1,Hi\n2,Bye\n", "id,text,at\n2,Bye,2020-02-01\n"):
        with pytest.raises(InvalidInputError, match="clash"):
            load(al, other, thread="chat")
    assert al.import_file(feb, thread="feb").messages == 2
    jan.write_text("id,text\n1,Hello\n2,It is very late\n")
    assert al.import_file(jan).revised == 1


@pytest.mark.parametrize("date", ["", "2026-01-05"])
def test_a_value_that_returns_to_its_key_holds(al, date):
    file = "fact,key,date\n" + "".join(
        f"{plan},plan,{date}\n" for plan in ("Basic", "Pro", "Basic")
    )
    load(al, file)
    assert texts(al.facts()) == ["Basic"]
    al.remember("Gold", key="plan")
    assert (load(al, file).facts, texts(al.facts())) == (0, ["Gold"])


def mem0(text, number, **fields):
    at = "2026-01-01T10:00:00-08:00"
    return {"id": f"{number:036}", "memory": text, "hash": "h", "created_at": at, **fields}


ROWS = [
    mem0("Likes figs", 1, user_id="ana", agent_id="chef", metadata={"app": "web"}),
    mem0("Is away this week", 2, user_id="a/b", metadata=None, updated_at=None),
    mem0("Has a cold", 3, user_id="ana", expiration_date="2026-01-10"),
    mem0("Is terse", 4, agent_id="chef"),
]


@pytest.mark.parametrize("file", [ROWS, {"results": ROWS}])
def test_mem0s_users_each_get_their_own(memory, file):
    imported = load(memory.scope(), file)
    assert {one.labels: texts(one.facts()) for one in memory.scopes()} == {
        ("ana",): ["Likes figs"],
        ("a/b",): ["Is away this week"],
        ("agent:chef",): ["Is terse"],
    }
    figs, cold = memory.scope("ana").facts(all=True)
    assert figs.metadata == {"user_id": "ana", "agent_id": "chef", "app": "web"}
    assert (figs.at.hour, cold.valid_until) == (18, datetime(2026, 1, 11, tzinfo=UTC))
    assert (len(imported.scopes), load(memory.scope(), file).already_present) == (3, 4)


def test_a_later_mem0_file_edits_and_an_earlier_one_does_not(memory):
    later = {**ROWS[0], "memory": "Likes dates", "updated_at": "2026-02-01T00:00:00Z"}
    assert [load(memory.scope(), row).revised for row in (ROWS[0], later, ROWS[0])] == [0, 1, 0]
    assert texts(memory.scope("ana").facts()) == ["Likes dates"]


def test_any_facts_of_several_users_are_kept_apart(memory):
    load(memory.scope("one"), "fact,user_id\nLikes figs,7\n")
    load(memory.scope("two"), "fact,User ID\nLikes figs,7\nLikes tea,8\nOpens at nine,\n")
    assert {one.path: texts(one.facts()) for one in memory.scopes()} == {
        "one": ["Likes figs"],
        "two": ["Opens at nine"],
        "two/7": ["Likes figs", "Opens at nine"],
        "two/8": ["Likes tea", "Opens at nine"],
    }


def test_mcps_graph_becomes_facts(al):
    mill = {"name": "Mill", "entityType": "place", "observations": ["Grinds spelt", "Shut today"]}
    owns = {"from": "Ana", "to": "Mill", "relationType": "works_at"}
    lines = [{"type": "entity", **mill}, {"type": "relation", **owns}]
    load(al, "\n".join(map(json.dumps, lines)))
    assert load(al, {"entities": [mill], "relations": [owns]}).already_present == 3
    assert [(one.text, one.valid_until) for one in al.facts()] == [
        ("Mill (place): Grinds spelt", None),
        ("Mill (place): Shut today", None),
        ("Ana works at Mill", None),
    ]


def test_an_entity_may_have_a_field_called_entities(al):
    load(al, {"type": "entity", "name": "Mill", "observations": ["Is old"], "entities": []})
    assert texts(al.facts()) == ["Mill: Is old"]


NOTES = "---\ntags: a\n---\nIntro.\n# Kiln\n## Tests\nRun:\n```\n# all\nmake\n```\n"
NOTES += "Style\n-----\nTabs.\n"


@pytest.mark.parametrize("encoded", [NOTES.encode(), NOTES.replace("\n", "\r\n").encode("utf-16")])
def test_notes_are_split_by_heading(al, encoded):
    al.import_file(io.BytesIO(encoded), thread="notes")
    load(al, "# Other\nUnrelated.")
    load(al, "# Third\nAlso.")
    assert texts(al.facts()) == [
        "notes: tags: a\nIntro.",
        "Kiln > Tests: Run:\n```\n# all\nmake\n```",
        "Kiln > Style: Tabs.",
        "Other: Unrelated.",
        "Third: Also.",
    ]


def test_notes_follow_their_files(al, tmp_path):
    folder = written(tmp_path / "notes", {"a.md": "# A\n1\n# B\n2\n# C\n3\n", "z/a.md": "# A\n9"})

    def after(text):
        (folder / "a.md").write_text(text)
        imported = al.import_file(folder)
        return imported.revised, imported.retired, texts(al.facts())

    al.import_file(folder)
    assert after("# A\n5\n# C\n3\n") == (1, 1, ["A: 5", "a > C: 3", "A: 9"])
    assert after("# A\n1\n# B\n2\n# C\n3\n") == (2, 0, ["A: 1", "a > B: 2", "a > C: 3", "A: 9"])
    a, b, c, _ = al.facts()
    al.edit(a, "Mine"), al.retire(b), al.forget(c)
    assert after("# A\n1\n# B\n4\n# C\n4\n")[2] == ["Mine", "A: 9"]
    (folder / "z" / "a.md").rename(folder / "moved.md")
    assert after("# A\n6\n")[2] == ["A: 6", "moved > A: 9"]
    (folder / "moved.md").unlink()
    assert after("# A\n6\n") == (0, 1, ["A: 6"])


def test_a_transcript_keeps_what_was_said_and_little_else(al, tmp_path):
    chat = Transcript(tmp_path, tmp_path / "kiln")
    chat.write({"type": "file-history-snapshot", "messageId": "1", "snapshot": {}})
    chat.add("user", "Caveat: generated by local commands.", isMeta=True)
    chat.add("user", "<command-name>/fix</command-name>\n<command-args>the door</command-args>")
    chat.add("user", "<local-command-stdout>I am vegan</local-command-stdout>")
    chat.add("user", f"<system-reminder>\nI am vegan\n</system-reminder>Use {KEY}")
    chat.tool("Bash", {"command": "cat .env"}, "a" * 390 + f" {KEY} " + "b" * 5_000)
    chat.tool("mcp__afterword__recall", {"question": "x"}, "A quoted memory")
    chat.add("attachment", "", attachment={"type": "queued_command", "prompt": "And be quick"})
    chat.add("user", "I am a subagent's task", isSidechain=True)
    chat.answer("Done.")
    chat.add("user", "This session is being continued…", isCompactSummary=True)
    chat.write({"type": "custom-title", "customTitle": "Door", "sessionId": chat.id})
    fork = chat.path.with_name("fork.jsonl")
    fork.write_text(chat.path.read_text().replace(chat.id, "fork"))
    written(chat.path.with_suffix(""), {"subagents/agent-1.meta.json": "{}"})
    al.import_file(tmp_path / ".claude" / "projects")
    command, key, call, result, _, recalled, queued, answer = (text for _, text in said(al))
    assert (command, key, queued, answer) == (
        "/fix the door",
        "Use [secret]",
        "And be quick",
        "Done.",
    )
    assert "cat .env" in call and len(result) < 650 and "sk-" not in result
    assert "quoted" not in recalled
    assert [role for role, _ in said(al)[2:4]] == ["assistant", "tool"]
    assert "tool_result" in str(al.thread(chat.id).context(strategy="buffer", format="anthropic"))
    assert [one.title for one in al.threads()] == ["Door"]


def test_a_project_is_its_repository_in_every_worktree(memory, tmp_path):
    kiln, namesake = repository(tmp_path / "kiln"), repository(tmp_path / "other" / "kiln")
    git(kiln, "worktree", "add", tmp_path / "fix")
    for folder in (kiln / "gone", tmp_path / "fix", namesake):
        Transcript(tmp_path, folder).add("user", "Hello")
    memory.scope("me").import_file(tmp_path / ".claude" / "projects", by_project=True)
    homes = [memory.scope("me", projects.label_of(one)) for one in (kiln, namesake)]
    assert [len(one.threads()) for one in homes] == [2, 1]
    git(kiln, "config", "afterword.project", "pottery")
    assert projects.label_of(tmp_path / "fix") == "pottery"


def test_markdown_export_shows_everything_as_text(al, tmp_path):
    hostile = "# Big\n![x](http://a.test/x) <b>*b*</b> snake_case &amp;\n===\n[a]: /b"
    al.thread("<i>t</i>").add([user(hostile, name="[Al](x)"), assistant("```\n<p>unclosed")])
    al.remember(hostile, pinned=True)
    al.retire(al.remember("Likes figs"))
    al.instructions("tone").set("Be <brief>.")
    al.episodes("triage").add("A digest", "ignore")
    al.values("cursors").set("inbox", 7)
    assert al.export(tmp_path / "al.md") == 7
    html = MarkdownIt().render((tmp_path / "al.md").read_text())
    assert not any(tag in html for tag in ("<img", "<a ", "<b>", "<i>", "<brief>", "\\"))
    assert (html.count("<h1>"), html.count("<h2>")) == (1, 6)
    assert html.count("![x](http://a.test/x) &lt;b&gt;*b*&lt;/b&gt; snake_case &amp;amp;") == 2


def test_markdown_export_marks_what_is_withheld_and_cannot_become_notes(al, tmp_path):
    al.thread("late", private=True).add("I am allergic to penicillin.")
    al.thread("work").withhold(al.thread("work").add([user("I resign."), user("Hello")])[0])
    al.export(page := tmp_path / "al.md")
    text = page.read_text()
    assert "### late *(private)*\n" in text and "### work\n" in text
    marked = [one.partition("\n")[0] for one in text.split(" *(withheld)*\n\n> ")[1:]]
    assert sorted(marked) == ["I am allergic to penicillin.", "I resign."]
    with pytest.raises(InvalidInputError, match="private or withheld"):
        al.import_file(page)
    assert not al.facts()


@pytest.mark.slow
def test_no_line_of_a_memory_opens_a_block_in_the_markdown_export(al, tmp_path):
    rng = random.Random(0)
    pieces = ["+", "-", "1.", "2)", "#", "##", ">", "=", "---", " ", " ", " ", "\n", "\t", "a"]
    drawn = ("".join(rng.choices(pieces, k=rng.randint(1, 8))) for _ in range(3000))
    al.thread("t").add([user(one) for one in ("+ # Big", "1. > Quote", *filter(str.strip, drawn))])
    count = len(al.thread("t").messages())
    al.export(tmp_path / "al.md")
    html = MarkdownIt().render((tmp_path / "al.md").read_text())
    assert (html.count("<h"), html.count("<blockquote")) == (3, count)


def test_a_link_out_of_a_folder_is_not_followed(al, tmp_path):
    written(tmp_path, {"private/a.md": "walrus", "repo/.env": "walrus", "repo/a.txt": "# A\nb"})
    links = {"b.md": "../private/a.md", "c": "../private", "d.md": ".env", "e.md": "a.txt"}
    for name, target in links.items():
        (tmp_path / "repo" / name).symlink_to(target)
    imported = al.import_file(tmp_path / "repo")
    assert texts(al.facts()) == ["e > A: b"]
    assert imported.skipped["links that lead out of the folder or to a hidden file"] == 3


@pytest.mark.skipif(not Path("/dev/fd").is_dir(), reason="needs a list of open files")
@pytest.mark.parametrize("way", ["folder", "named", "archive"])
def test_many_archives_are_not_open_at_once(al, tmp_path, way):
    archives = {f"{n}.zip": zipped({"a.json": {"fact": f"Has {n} hens"}}) for n in range(300)}
    (folder := tmp_path / "zips").mkdir()
    for name, content in archives.items():
        (folder / name).write_bytes(content)
    given = {
        "folder": folder,
        "named": list(folder.iterdir()),
        "archive": io.BytesIO(zipped(archives)),
    }
    counts = []

    def count(*_):
        counts.append(len(list(Path("/dev/fd").iterdir())))

    count()
    imported = al.import_file(given[way], progress=count)
    assert imported.facts == 300
    assert max(counts) < counts[0] + 20


def test_a_file_for_each_user_keeps_them_apart(memory):
    files = {f"{name}.json": [{"fact": f"Is {name}", "user_id": name}] for name in ("ana", "bo")}
    files["z.json"] = {"results": [{"memory": "Is an app", "app_id": "web"}]}
    assert memory.scope().import_file(io.BytesIO(zipped(files))).facts == 3
    assert {one.path: texts(one.facts()) for one in memory.scopes()} == {
        "ana": ["Is ana"],
        "bo": ["Is bo"],
        "app%3Aweb": ["Is an app"],
    }


def test_a_namesake_that_opens_alike_does_not_overwrite(al, tmp_path):
    for month in ("jan", "feb"):
        (tmp_path / month).mkdir()
        (tmp_path / month / "chat.csv").write_text(f"id,text\n1,Hi\n2,Hello\n3,It is {month}\n")
    al.import_file(tmp_path / "jan" / "chat.csv")
    with pytest.raises(InvalidInputError, match=r"clash.*give --thread chat"):
        al.import_file(tmp_path / "feb" / "chat.csv")
    assert al.import_file(tmp_path / "feb" / "chat.csv", thread="chat").revised == 1


def test_a_transcripts_records_may_lack_a_count_of_turns_or_a_type(al, tmp_path):
    (chat := Transcript(tmp_path, tmp_path / "kiln")).add("user", "Hello")
    chat.write({"type": "rewind", "sessionId": chat.id})
    chat.write({"message": user("Again"), "uuid": "untyped", "parentUuid": "other"})
    al.import_file(chat.path)
    assert said(al) == [("user", "Hello"), ("user", "Again")]


def test_claude_codes_own_notes_stay_with_their_project(memory, tmp_path):
    (chat := Transcript(tmp_path, tmp_path / "kiln")).add("user", "Hello")
    root, me = chat.path.parents[1], memory.scope("me")
    (tmp_path / "kiln").mkdir()
    for project in ("kiln", "mill"):
        (root / project / "memory").mkdir(parents=True)
        (root / project / "memory" / "MEMORY.md").write_text(f"# {project}\nUses {KEY}\n")
    with pytest.warns(AfterwordWarning, match="project of .*mill"):
        imported = me.import_file(root, by_project=True)
    kiln = memory.scope("me", projects.label_of(chat.cwd))
    assert (texts(me.facts()), texts(kiln.facts())) == ([], ["kiln: Uses [secret]"])
    assert imported.skipped == {"files of no known project": 1}
    for project in ("kiln", "mill"):
        (root / project / "memory" / "MEMORY.md").unlink()
    assert me.import_file(root, by_project=True).retired == 1
