import json

import pytest

from afterword import AfterwordWarning, InvalidInputError


@pytest.fixture
def al(memory):
    return memory.scope("al")


@pytest.fixture
def load(al, tmp_path):
    def imported(name, content):
        lines = content if isinstance(content, tuple) else [content]
        text = content if isinstance(content, str) else "\n".join(map(json.dumps, lines))
        (tmp_path / name).write_text(text)
        return al.import_file(tmp_path / name)

    return imported


def facts(scope):
    return sorted(one.text for one in scope.facts())


def said(scope):
    return [one for thread in scope.threads() for one in scope.thread(thread.name).messages()]


def test_each_note_names_its_file_unless_its_heading_does(al, load):
    load("Marta Quill.md", "## Birthday\n4 June")
    load("Owen.md", "# Health\n## Birthday\n4 June")
    load("ada-fenn.md", "# Ada Fenn\n## Birthday\n4 June")
    assert facts(al) == [
        "Ada Fenn > Birthday: 4 June",
        "Marta Quill > Birthday: 4 June",
        "Owen > Health > Birthday: 4 June",
    ]


def test_properties_and_ruled_prose_are_kept_and_placeholders_are_not(al, load):
    load("Ada.md", "---\nsmokes: no\n---\n## Photo\n![[ada.png]]\n## To do\n- [ ]\n## Pets\n-")
    load("memo.md", "---\nFrom: Greta\nThe gate opens at six.\n\n---\n\nSee you.")
    first, second = facts(al)
    assert first == "Ada: smokes: no" and "gate opens at six" in second and "See you" in second


@pytest.mark.parametrize("is_timed", [True, False])
def test_a_grown_copy_adds_what_is_new_and_another_chat_stays_apart(al, load, is_timed):
    def chat(*texts):
        times = ({"at": f"2026-03-01T10:0{place}"} if is_timed else {} for place in range(9))
        return [{"role": "user", "content": text, **next(times)} for text in texts]

    load("chat.json", chat("Hi", "My kayak is orange", "It leaks"))
    assert load("backup 2.json", chat("Hi", "My kayak is orange", "It leaks", "Sold")).messages == 1
    assert load("chat (1).json", chat("Hi", "My bike is red", "It squeaks")).messages == 3
    assert [one.message_count for one in al.threads()] == [4, 3]


def test_a_messengers_export_has_its_speakers_times_order_and_letters(al, load):
    messages = [
        {"sender_name": "Pavel", "timestamp_ms": 1559390460000, "photos": [{"uri": "a.jpg"}]},
        {"sender_name": "ZoÃ«", "timestamp_ms": 1559390400000, "content": "GrÃ¼ezi"},
    ]
    load("message_1.json", {"participants": [], "messages": messages})
    assert [(one.name, one.at.year, one.text) for one in said(al)] == [
        ("Zoë", 2019, "Grüezi"),
        ("Pavel", 2019, ""),
    ]


@pytest.mark.parametrize(
    ("name", "content", "named"),
    [
        ("a.csv", "Absender;Datum;Text\nNoor;20.03.2027 10:00;Hallo", "'Absender'.*'Datum'"),
        ("a.json", {"role": "user", "text": "Hi", "epoch": 1559390400}, "dated now.*'epoch'"),
        ("a.json", {"role": "user", "text": "Hi", "msg_author": "Noor"}, "speaker.*'msg_author'"),
        ("a.json", {"began": "2019-06-01", "messages": [{"text": "Hi"}]}, "'began'"),
    ],
)
def test_a_field_that_may_be_the_speaker_or_the_time_is_named(load, name, content, named):
    with pytest.warns(AfterwordWarning, match=named):
        assert load(name, content).messages == 1


def test_a_speaker_may_be_an_object(al, load):
    load("a.json", {"author": {"id": "7", "name": "Noor"}, "content": "Hi"})
    assert said(al)[0].name == "Noor"


def test_open_webuis_export_gives_the_branch_that_was_shown(al, load):
    def message(role, text, parent):
        return {"role": role, "content": text, "parentId": parent, "timestamp": 1700000000}

    tree = {
        "q": message("user", "Which flour?", None),
        "a": message("assistant", '<details type="reasoning">Hm</details>\nSpelt.', "q"),
        "b": message("assistant", "Rye.", "q"),
    }
    chat = {"title": "Bread", "history": {"currentId": "a", "messages": tree}}
    load("chat-export.json", [{"id": "c1", "user_id": "u", "title": "Bread", "chat": chat}])
    assert [(one.text, one.at.year) for one in said(al)] == [
        ("Which flour?", 2023),
        ("Spelt.", 2023),
    ]
    assert al.threads()[0].title == "Bread"


@pytest.mark.parametrize("is_in_lines", [True, False])
def test_gemini_clis_chat(al, load, is_in_lines):
    head, at = {"sessionId": "s1", "projectHash": "ab12"}, {"timestamp": "2026-05-04T09:00:00Z"}
    result = [{"functionResponse": {"response": {"output": "3 passed"}}}]
    call = {"id": "c", "name": "run_shell_command", "args": {"command": "make"}, "result": result}
    messages = [
        {"id": "1", "type": "user", "content": [{"text": "Run the tests"}], **at},
        {"id": "2", "type": "gemini", "content": "", "toolCalls": [call], **at},
        {"id": "3", "type": "info", "content": "Update available", **at},
        {"id": "4", "type": "gemini", "content": "They pass.", **at},
    ]
    undone = ({"id": "5", "type": "user", "content": "Delete them"}, {"$rewindTo": "5"})
    load(
        "session.json",
        (head, *messages, *undone) if is_in_lines else {**head, "messages": messages},
    )
    assert [one.role for one in said(al)] == ["user", "assistant", "tool", "assistant"]
    assert [one.text for one in said(al)[2:]] == ["3 passed", "They pass."]


@pytest.mark.parametrize("above", ["```jsonl", "// exported on Monday", "# Chat"])
def test_text_above_json_lines_is_named_as_the_cause(load, above):
    with pytest.raises(InvalidInputError, match="is not JSON, which begins on line 2"):
        load("chat.jsonl", above + '\n{"role": "user", "content": "Hi"}\n')


def test_a_senders_type_is_their_role(al, load):
    load("a.csv", "Sender Type,Sender Name,Message\ncustomer,Al,Hi\nagent,Dana,I live in Leeds")
    assert [(one.role, one.name) for one in said(al)] == [("user", "Al"), ("assistant", "Dana")]
