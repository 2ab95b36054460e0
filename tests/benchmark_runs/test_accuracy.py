"""`benchmarks.answers.accuracy` spends a user's money, so it must make just the calls it names."""

import io
import json
import re
import shutil
import sys

import pytest
import tiny_data
from helpers import ROOT
from model_server import READ, Reply

from afterword.testing import FakeEncoder
from benchmarks import corpus
from benchmarks.answers import accuracy, cases

pytestmark = pytest.mark.slow


def text_of(request):
    return "\n".join(one["content"] for one in request["messages"])


def reply(request):
    is_judge = request["model"] == "judge"
    return json.dumps({"gives": "Something.", "is_right": True}) if is_judge else "An answer."


class Command:
    def __init__(self, folder, server, monkeypatch, capsys):
        self.server, self._monkeypatch, self._capsys = server, monkeypatch, capsys
        self.data, self.results = tiny_data.write(folder / "data"), folder / "new" / "answers.jsonl"

    def __call__(self, *options, typed="y\n", sets=("locomo",)):
        """Return what it prints. The server is left with only this run's requests."""
        self.server.requests.clear()
        self._capsys.readouterr()
        given = ["--data", self.data, "--results", self.results, "--sets", *sets]
        given += ["--model", "ollama:answerer", "--judge", "ollama:judge", *options]
        self._monkeypatch.setattr(sys, "argv", ["accuracy", *map(str, given)])
        self._monkeypatch.setattr(sys, "stdin", None if typed is None else io.StringIO(typed))
        accuracy.main()
        return self._capsys.readouterr().out

    def sent_to(self, model):
        return [text_of(one) for one in self.server.requests if one["model"] == model]

    @property
    def calls(self):
        return len(self.sent_to("answerer")), len(self.sent_to("judge"))


@pytest.fixture
def run(tmp_path, model_server, monkeypatch, capsys):
    monkeypatch.setattr(corpus, "StoringEncoder", FakeEncoder)
    model_server.script = reply
    return Command(tmp_path, model_server, monkeypatch, capsys)


def announced(output):
    found = re.match(r"This takes (\d+) calls to ollama:answerer, .* and (\d+) short calls", output)
    return int(found[1]), int(found[2])


@pytest.mark.parametrize("typed", ["n\n", "\n"])
def test_it_names_its_calls_and_makes_none_when_declined(run, typed):
    output = run(typed=typed)
    assert announced(output) == (8, 8) and output.endswith("Go on? [y/N] ")
    assert run.calls == (0, 0) and not run.results.exists()


@pytest.mark.parametrize("typed", ["", None], ids=["empty", "closed"])
def test_without_a_terminal_it_names_the_option(run, typed):
    with pytest.raises(SystemExit, match=r"no terminal.*--yes"):
        run(typed=typed)
    assert run.calls == (0, 0)
    run("--yes", "--sample", 1, typed=typed)
    assert run.calls == (2, 2)


def test_it_makes_the_calls_that_it_names_and_none_twice(run):
    assert announced(run("--sample", 1, sets=cases.SETS)) == run.calls == (6, 6)
    output = run(typed="yes\n", sets=cases.SETS)
    assert announced(output) == run.calls == (8, 8)
    again = run(typed="", sets=cases.SETS)
    assert announced(again) == run.calls == (0, 0)
    assert again.splitlines()[-7:] == output.splitlines()[-7:]


def test_another_judge_needs_no_new_answers(run):
    run("--sample", 1)
    run.server.script = lambda request: reply({**request, "model": "judge"})
    assert announced(run("--sample", 1, "--judge", "ollama:second")) == (0, 2)
    assert [one["model"] for one in run.server.requests] == ["second"] * 2


@pytest.mark.parametrize(
    ("done", "failure", "message", "missing"),
    [
        (3, Reply(error="Out of credit"), "ollama:answerer failed.*Out of credit", (6, 7)),
        (11, Reply(error="Out of credit"), "ollama:judge failed.*Out of credit", (0, 5)),
        (11, Reply("It seems right."), "ollama:judge did not answer", (0, 5)),
        (11, Reply('{"gives": "A boat.", "is_right": "yes"}'), "no verdict on locomo-6", (0, 5)),
    ],
)
def test_a_failure_is_explained_and_the_run_resumes(run, done, failure, message, missing):
    run.server.script = lambda one: failure if len(run.server.requests) > done else reply(one)
    with pytest.raises(SystemExit, match=f"{message}.*\nRun the same command to resume"):
        run()
    run.server.script = reply
    assert announced(run()) == run.calls == missing


def test_a_judge_that_cannot_be_set_up_fails_before_any_answer(run):
    with pytest.raises(SystemExit, match="nonesuch cannot be set up"):
        run("--judge", "nonesuch")
    assert run.calls == (0, 0)


def test_a_last_line_that_was_cut_short_is_asked_for_again(run):
    run()
    lines = run.results.read_text().splitlines(keepends=True)
    run.results.write_text("".join(lines[:6])[:-9])
    assert announced(run()) == run.calls == (4, 7)
    assert sorted(run.results.read_text().splitlines(keepends=True)) == sorted(lines)


def test_only_the_judge_reads_the_reference(run):
    run(sets=cases.SETS)
    references = [one.reference for each in cases.SETS.values() for one in each(run.data)]
    asked, judged = "\n".join(run.sent_to("answerer")), run.sent_to("judge")
    assert [line for one in references for line in one.splitlines() if line in asked] == []
    assert tiny_data.REFERENCE not in asked
    assert all(sum(one in text for text in judged) == 2 for one in references)
    assert not any(system in text for text in judged for system in accuracy.SYSTEMS)


@pytest.mark.parametrize(
    ("name", "question", "memory"),
    [
        ("longmemeval", "What is my tortoise called?", "Biscuit"),
        ("locomo", "Where does Farid keep bees?", "on the roof"),
        ("life", tiny_data.REQUEST, "walnuts"),
    ],
)
def test_only_afterwords_prompt_has_the_memory(run, name, question, memory):
    run.server.script = lambda one: reply(one) if one["model"] == "judge" else text_of(one)
    run(sets=[name])
    # Each answer is its own prompt.
    known = accuracy.Results(run.results).known
    (id,) = [one.id for one in cases.SETS[name](run.data) if one.turns[-1] == question]
    ours, bare = (known["ollama:answerer", one, id]["answer"] for one in ("afterword", "no memory"))
    assert question in ours and question in bare
    assert memory in ours and memory not in bare


def test_the_report_counts_the_judges_verdicts(run):
    # The four answers with memory come first.
    answers = ["Right.", "Right.", "Wrong.", "Right.", "Wrong.", "Wrong.", "Right.", "Wrong."]

    def marking(request):
        if request["model"] == "answerer":
            return answers.pop(0)
        return json.dumps({"gives": "", "is_right": text_of(request).endswith("Right.")})

    run.server.script = marking
    assert [" ".join(one.split()) for one in run().splitlines()[-2:]] == [
        f"locomo afterword 3 of 4 right (75%; 95% between 30% and 95%), {READ} tokens a prompt",
        f"locomo no memory 1 of 4 right (25%; 95% between 5% and 70%), {READ} tokens a prompt",
    ]


def test_the_judge_does_not_read_a_models_thoughts(run):
    thinking = "<think>Perhaps a canoe.</think>I do not know."
    run.server.script = lambda one: reply(one) if one["model"] == "judge" else thinking
    run("--sample", 1)
    assert [one.rpartition("Answer: ")[2] for one in run.sent_to("judge")] == ["I do not know."] * 2


def test_each_request_of_the_changing_life_has_a_reference(tmp_path):
    (tmp_path / "life").mkdir()
    shutil.copy(ROOT / "tests" / "lives" / "changing.json", tmp_path / "life")
    first, *others = cases.life(tmp_path)
    assert len(others) == 29 and re.search("earlier chat: .*Spokane", first.reference)


@pytest.mark.parametrize("text", ["My notes", '{"other": 1}\n', "notes\nmore"])
def test_another_file_is_refused_and_left_as_it_is(run, text):
    run.results.parent.mkdir()
    run.results.write_text(text)
    with pytest.raises(SystemExit, match="not a file of this benchmark's results"):
        run("--yes")
    assert run.results.read_text() == text and run.calls == (0, 0)


def test_a_judge_that_gives_no_verdict_costs_one_answer(run):
    run.server.script = lambda request: "No idea."
    with pytest.raises(SystemExit):
        run("--yes")
    assert run.calls[0] == 1
