"""A model's own settings and external weights, on a tiny model that looks its vectors up."""

import json
import os
import runpy
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import onnx
import pytest
from helpers import ROOT, texts
from old_releases import OldProcess
from onnx import TensorProto, helper, numpy_helper

from afterword import EncoderError, EncoderMismatchError, Memory
from afterword.api import administration
from afterword.models import calibration, model_files
from afterword.models.encoder import quantised, unit_length
from afterword.models.onnx import OnnxEncoder
from afterword.storage.tables import passages, settings

POOLING, PROMPTS = "1_Pooling/config.json", "config_sentence_transformers.json"
PREFIXES = {"prompts": {"query": "query: ", "passage": "passage: "}}
TOKENIZER = model_files.find(model_files.DEFAULT_MODEL)[1].read_bytes()
VOCABULARY = json.loads(TOKENIZER)["model"]["vocab"]
TABLE = np.random.default_rng(0).standard_normal((len(VOCABULARY), 16), np.float32)


def make_model(folder, files=(), weights=None):
    ids = helper.make_tensor_value_info("input_ids", TensorProto.INT64, [1, "n"])
    hidden = helper.make_tensor_value_info("hidden", TensorProto.FLOAT, [1, "n", 16])
    node = helper.make_node("Gather", ["table", "input_ids"], ["hidden"])
    graph = helper.make_graph(
        [node], "g", [ids], [hidden], [numpy_helper.from_array(TABLE, "table")]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    folder.mkdir(parents=True)
    onnx.save(model, folder / "model.onnx", save_as_external_data=bool(weights), location=weights)
    (folder / "tokenizer.json").write_bytes(TOKENIZER)
    for name, content in dict(files).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return str(folder)


def rows(tokens):
    return TABLE[[VOCABULARY[token] for token in tokens.split()]]


def is_along(vector, expected):
    return np.allclose(vector, unit_length(expected), atol=1e-5)


@pytest.mark.parametrize(
    ("config", "pool"),
    [
        ({}, lambda every: every.mean(axis=0)),
        ({"pooling_mode_cls_token": True}, lambda every: every[0]),
        ({"pooling_mode": "max"}, lambda every: every.max(axis=0)),
        ({"pooling_mode": "lasttoken"}, lambda every: every[-1]),
        ({"pooling_mode": "weightedmean"}, lambda every: np.arange(1, 7) @ every),
        ({"include_prompt": False}, lambda every: every[3:].mean(axis=0)),
    ],
)
def test_pooling_and_prefixes_are_the_models_own(tmp_path, config, pool):
    encoder = OnnxEncoder(make_model(tmp_path / "m", {POOLING: config, PROMPTS: PREFIXES}))
    asked, [stored] = encoder.encode_question(["red", "car"]), encoder.encode(["red car"])
    assert is_along(asked.vector, pool(rows("[CLS] query : red car [SEP]")))
    assert is_along(stored.vector, pool(rows("[CLS] passage : red car [SEP]")))
    assert (len(asked.tokens), len(stored.tokens), asked.pieces) == (2, 2, [0, 1])


def test_long_text_is_read_in_windows_of_the_models_length(tmp_path):
    files = {"sentence_bert_config.json": {"max_seq_length": 6}, PROMPTS: PREFIXES}
    [stored] = OnnxEncoder(make_model(tmp_path / "m", files)).encode(["big red car"])
    windows = "[CLS] passage : big red [SEP] [CLS] passage : car [SEP]"
    assert is_along(stored.vector, rows(windows).sum(axis=0))


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"modules.json": [{"type": "sentence_transformers.models.Dense"}]}, "Dense module"),
        ({"modules.json": [{"type": "Pooling", "path": "p"}]}, "p/config.json.* is missing"),
        ({"modules.json": [{"type": "Pooling", "path": "../p"}]}, "outside its folder"),
        ({POOLING: {"pooling_mode": ["cls", "max"]}}, "pooling by cls and max"),
        ({PROMPTS: {"prompts": "query: "}}, "`prompts` cannot be"),
        ({"sentence_bert_config.json": {"max_seq_length": 2}}, "no room"),
    ],
)
def test_unsupported_settings_are_refused_with_the_cause(tmp_path, files, cause):
    with pytest.raises(EncoderError, match=cause):
        OnnxEncoder(make_model(tmp_path / "m", files)).fingerprint()


@pytest.mark.parametrize("file", ["weights.bin", "w" * 120, "w" * 200])
def test_external_weights_are_required_and_in_the_fingerprint(tmp_path, file):
    first, second, third = (make_model(tmp_path / name, weights=file) for name in "abc")
    (tmp_path / "b" / file).write_bytes((-TABLE).tobytes())
    (tmp_path / "c" / file).unlink()
    assert OnnxEncoder(first).fingerprint() != OnnxEncoder(second).fingerprint()
    with pytest.raises(EncoderError, match=f"has no {file}"):
        OnnxEncoder(third).fingerprint()


class Hub:
    """Stands in for Hugging Face, and lays files out in a cache as its client does."""

    class Missing(Exception):
        response = type("Response", (), {"status_code": 404})

    def __init__(self, folder, monkeypatch):
        self._folder, self._patch, self.main = folder, monkeypatch, None
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", self.download)
        monkeypatch.setattr(huggingface_hub, "list_repo_files", self.files)
        self.go_to_machine("first")

    def publish(self, commit, *arguments, **options):
        self.main = commit * 40
        return Path(make_model(self._folder / "remote" / self.main, *arguments, **options))

    def go_to_machine(self, name, offline=False):
        self._cache = self._folder / name / "models--acme--tiny"
        self._patch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(self._cache.parent))
        self._patch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", offline)

    def files(self, name, revision=None):
        folder = self._folder / "remote" / (revision or self.main)
        return [one.relative_to(folder).as_posix() for one in folder.rglob("*")]

    def download(self, name, file, revision=None):
        assert not huggingface_hub.constants.HF_HUB_OFFLINE
        commit = revision or self.main
        if not (remote := self._folder / "remote" / commit / file).exists():
            raise huggingface_hub.errors.LocalEntryNotFoundError(file) from self.Missing()
        blob = self._cache / "blobs" / f"{commit}-{remote.name}"
        link, branch = self._cache / "snapshots" / commit / file, self._cache / "refs" / "main"
        for path in (blob, link, branch):
            path.parent.mkdir(parents=True, exist_ok=True)
        blob.write_bytes(remote.read_bytes())
        link.symlink_to(os.path.relpath(blob, link.parent))
        if revision is None:
            branch.write_text(commit)
        return str(link)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    return Hub(tmp_path, monkeypatch)


def test_a_hub_models_settings_and_external_weights_are_fetched(hub):
    local = OnnxEncoder(str(hub.publish("a", {PROMPTS: PREFIXES}, weights="model.onnx_data")))
    fetched = OnnxEncoder("acme/tiny")
    assert fetched.fingerprint() == local.fingerprint()
    assert is_along(fetched.encode(["car"])[0].vector, local.encode(["car"])[0].vector)


def add_quantised(folder):
    """Give a model a second file, which is preferred to its first and has another checksum."""
    model = onnx.load(folder / "model.onnx")
    model.doc_string = "smaller"
    onnx.save(model, folder / "model_quantized.onnx")


def assert_recalls_by_meaning(location, choice=None):
    with Memory(location, encoder=choice) as memory:
        memory.scope().remember("blue bus")
        assert memory.scope().recall("red car", explain=True)[0].explanation["meaning"] > 0
        assert memory.scope().stats().unencoded == 0


def test_an_onnx_file_of_any_name_is_found(hub):
    (folder := hub.publish("a")).joinpath("export").mkdir()
    local = OnnxEncoder(str(folder)).fingerprint()
    (folder / "model.onnx").rename(folder / "export" / "model_int8.onnx")
    assert OnnxEncoder("acme/tiny").fingerprint() == local


def test_machines_choose_the_same_file_whatever_they_have_cached(hub):
    add_quantised(hub.publish("a"))
    clean = OnnxEncoder("acme/tiny").fingerprint()
    hub.go_to_machine("second")
    for file in ("model.onnx", "tokenizer.json"):
        hub.download("acme/tiny", file)
    assert OnnxEncoder("acme/tiny").fingerprint() == clean


@pytest.mark.parametrize("choice", [None, "acme/tiny"])
def test_the_database_keeps_its_encoders_revision_and_file(hub, location, choice):
    first = hub.publish("a")
    with Memory(location, encoder="acme/tiny") as memory:
        memory.scope().remember("red car")
    add_quantised(first)
    hub.publish("b", {PROMPTS: PREFIXES})
    for file in ("model.onnx", "tokenizer.json"):
        hub.download("acme/tiny", file)
    hub.go_to_machine("first", offline=True)
    assert_recalls_by_meaning(location, choice)
    hub.go_to_machine("second")
    with Memory(location, encoder=False) as memory:
        assert administration.fetch_encoder(None, memory)[0] == "acme/tiny"
    hub.go_to_machine("second", offline=True)
    assert_recalls_by_meaning(location, choice)
    hub.go_to_machine("third")
    assert_recalls_by_meaning(location, choice)


def test_an_upgraded_database_finds_the_files_that_it_was_encoded_with_and_keeps_them(
    hub, location
):
    first = hub.publish("a")
    with Memory(location, encoder="acme/tiny") as memory:
        memory.scope().remember("red car")
        with memory._core.database.transaction(write=True) as connection:
            upgraded = settings.read(connection, "encoder") | {"kept": None}
            settings.write(connection, "encoder", upgraded)
    add_quantised(first)
    hub.publish("b", {PROMPTS: PREFIXES})
    for file in ("model.onnx", "tokenizer.json", PROMPTS):
        hub.download("acme/tiny", file)
    assert_recalls_by_meaning(location)
    hub.go_to_machine("second")
    assert_recalls_by_meaning(location)


def test_changed_settings_are_a_change_of_encoder(tmp_path, location):
    folder = make_model(tmp_path / "m")
    with Memory(location, encoder=folder) as memory:
        memory.scope().remember("red car")
    (tmp_path / "m" / PROMPTS).write_text(json.dumps(PREFIXES))
    with Memory(location) as memory, pytest.raises(EncoderMismatchError, match="settings"):
        memory.scope().recall("car")


@pytest.mark.slow
@pytest.mark.parametrize("releases", [(1,), (1, 2)])
def test_vectors_that_ignored_a_models_settings_are_made_again(tmp_path, location, releases):
    folder = make_model(tmp_path / "m", {PROMPTS: PREFIXES})
    for number in releases:
        with OldProcess(number, location, tmp_path, encoder=folder) as old:
            old.run(
                "m.scope('al').remember('red car'); m.scope('bo').thread('t').add('I am vegan')"
            )
    with Memory(location, encoder=False) as memory:
        assert texts(memory.scope("al").recall("car")) == ["red car"]
        assert memory.doctor(repair=False) == []
    for choice in (None, folder):
        with Memory(location, encoder=choice) as memory:
            assert texts(memory.scope("al").recall("car")) == ["red car"]
            assert texts(memory.scope("bo").recall("vegan", limit=1)) == ["I am vegan"]
            assert memory.scope().stats().unencoded == 0 and memory.doctor(repair=False) == []
            with memory._core.database.reading(("al",)) as transaction:
                [stored] = passages.candidates(transaction, passages.every_address(transaction))
            wanted = unit_length(rows("[CLS] passage : red car [SEP]").sum(axis=0))
            assert stored.vector == quantised(wanted)


@pytest.mark.slow
def test_vectors_that_followed_a_models_settings_are_kept(tmp_path, location):
    folder = make_model(tmp_path / "m", {PROMPTS: PREFIXES})
    with OldProcess(2, location, tmp_path, encoder=folder) as old:
        old.run("m.scope().remember('red car')")
    with Memory(location, encoder=False) as memory:
        assert memory.scope().stats().unencoded == 0
    assert_recalls_by_meaning(location)


def test_the_default_encoder_has_its_recorded_fingerprint_and_levels():
    encoder = OnnxEncoder(model_files.DEFAULT_MODEL)
    assert encoder.fingerprint() == model_files.DEFAULT_CHECKSUM
    recorded = (calibration.DEFAULT_SENTENCES, calibration.DEFAULT_TOKENS)
    assert np.allclose(calibration.levels(encoder), recorded, atol=0.015)


def test_the_floor_works_for_an_encoder_that_calls_all_texts_alike():
    default = OnnxEncoder(model_files.DEFAULT_MODEL)

    def crowded(batch):
        return [[*one.vector, 2.0] for one in default.encode(batch)]

    with Memory(":memory:", encoder=crowded) as memory:
        for fact in ("I drive a Corolla", "I play the cello", "We have a beagle"):
            memory.scope().remember(fact)
        assert memory.scope().recall("Which car is mine?")[0].text == "I drive a Corolla"
        assert texts(memory.scope().recall("What is the boiling point of nitrogen?")) == []


@pytest.mark.slow
def test_the_multilingual_encoder_recalls_across_languages(tmp_path, request):
    export = runpy.run_path(str(ROOT / "scripts" / "export_encoder.py"))["export"]
    export("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", tmp_path / "model")
    hub = request.getfixturevalue("hub")
    shutil.rmtree(published := hub.publish("a"))
    (tmp_path / "model").rename(published)
    car, nuts, cello = "I drive an old Corolla", "我对花生过敏", "Ich spiele Cello"
    questions = {
        "Welches Auto fahre ich?": car,
        "¿Qué coche tengo?": car,
        "我开什么车？": car,
        "Do I have any allergies?": nuts,
        "Which instrument do I play?": cello,
    }
    with Memory(":memory:", encoder="acme/tiny") as memory:
        for number, text in enumerate((car, nuts, cello)):
            memory.scope().thread(f"t{number}").add(text)
        assert {one: memory.scope().recall(one)[0].text for one in questions} == questions
        assert texts(memory.scope().recall("Wer gewann die Schlacht bei Hastings?")) == []
        thread = memory.scope().thread("new")
        thread.add("¿Qué coche tengo?")
        assert car in str(thread.context())
