import os
import shutil
import zlib

import numpy as np
import pytest
from helpers import finish, start_python, texts
from langchain_core.embeddings import Embeddings, FakeEmbeddings

from afterword import AfterwordWarning, EncoderError, EncoderMismatchError, Memory
from afterword.models import model_files
from afterword.models.onnx import OnnxEncoder
from afterword.storage.database import waiting_at_most
from afterword.testing import FakeEncoder


def test_a_failing_item_is_kept_found_by_words_and_encoded_later(location):
    encoder = FakeEncoder(fail_on="poison")
    with Memory(location, encoder=encoder) as memory:
        scope = memory.scope("x")
        with pytest.warns(AfterwordWarning, match="stored and can be found by its words"):
            scope.thread("t").add(["apple", "poison ivy", "pear"])
        assert scope.stats().unencoded == 1
        with pytest.warns(AfterwordWarning, match="words alone"):
            assert scope.recall("ivy")[0].text == "poison ivy"
        encoder.fail_on = None
        assert scope.recall("ivy")[0].text == "poison ivy"
        assert scope.stats().unencoded == 0


def test_a_long_bad_message_does_not_hold_up_older_ones(location):
    with Memory(location, encoder=False) as memory:
        memory.scope().thread("t").add(["apple", "pear", "poison ivy. " * 600])
    with Memory(location, encoder=FakeEncoder(fail_on="poison")) as memory:
        with pytest.raises(EncoderError):
            memory.reindex(pending=True)
        assert memory.scope().stats().passages - memory.scope().stats().unencoded == 2


def test_text_stored_without_an_encoder_is_found_by_meaning_at_the_next_recall(location):
    with Memory(location, encoder=False) as memory:
        memory.scope().remember("I drive a Corolla")
        assert list(memory.scope("al").recall("Which car is mine?")) == []
    with Memory(location) as memory:
        assert texts(memory.scope("al").recall("Which car is mine?")) == ["I drive a Corolla"]


@pytest.mark.slow
def test_a_large_backlog_is_reported_and_cleared_by_reindex(location):
    with Memory(location, encoder=False) as memory:
        memory.scope().thread("t").add([f"note {number}" for number in range(1100)])
    with Memory(location, encoder=FakeEncoder()) as memory:
        with pytest.warns(AfterwordWarning, match="reindex --pending"):
            assert memory.scope().recall("note 3")[0].text == "note 3"
        assert memory.reindex(pending=True) == 1100 - 1024


@pytest.mark.slow
def test_offline_on_first_use_warns_and_works_by_words(location, tmp_path):
    code = """
        import warnings
        with warnings.catch_warnings(record=True) as caught, Memory(sys.argv[1]) as memory:
            memory.scope().remember("Lives in Berlin")
            print(memory.scope().recall("Where does he live?")[0].text)
        print([str(one.message)[:32] for one in caught if one.category is AfterwordWarning])
    """
    offline = {**os.environ, "HF_HUB_CACHE": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1"}
    output = finish(start_python(code, location, env=offline))
    assert "Lives in Berlin" in output and "Recall is working by words alone" in output


def test_another_encoder_is_refused_until_reindexed(location):
    with Memory(location, encoder=FakeEncoder("first")) as memory:
        memory.scope("a").remember("apple")
        memory.scope("b").thread("t").add("pear")
    for other in (FakeEncoder("second"), None):
        with pytest.raises(EncoderMismatchError, match=r"with first, not .*afterword reindex"):
            Memory(location, encoder=other)
    with Memory(location, encoder=False) as memory:
        assert memory.reindex(FakeEncoder("second")) == 2
    with Memory(location, encoder=FakeEncoder("second")) as memory:
        assert memory.scope("b").recall("pear", explain=True)[0].explanation["meaning"] > 2.9


def test_an_open_memory_notices_a_change_of_encoder(memory, al, location):
    al.remember("apple")
    al.recall("apple")
    with Memory(location, encoder=False) as other:
        other.reindex(FakeEncoder("second"))
        with pytest.raises(EncoderMismatchError):
            al.recall("apple")
        with pytest.warns(AfterwordWarning, match="reindex"):
            al.remember("pear")
        assert other.scope(*al.labels).recall("pear")[0].text == "pear"


def test_reindex_with_a_broken_encoder_changes_nothing(memory, al, tmp_path):
    al.remember("apple")
    with pytest.raises(EncoderError, match=r"tokenizer\.json"):
        memory.reindex(tmp_path)
    assert (al.stats().encoder, al.stats().unencoded) == ("fake", 0)


def test_a_folder_with_the_same_files_is_the_same_encoder(real, location, tmp_path):
    real.remember("I drive a Corolla")
    folder = tmp_path / "model"
    folder.mkdir()
    for file in model_files.find(model_files.DEFAULT_MODEL):
        shutil.copy(file, folder)
    with Memory(location, encoder=folder) as memory:
        assert len(memory.scope(*real.labels).recall("Which car is mine?")) == 1
    with (folder / "tokenizer.json").open("a") as changed:
        changed.write("\n")
    os.utime(folder / "model_quantized.onnx", (1, 1))
    with pytest.raises(EncoderMismatchError):
        Memory(location, encoder=folder)


class SentenceVectors(Embeddings):
    encoder = OnnxEncoder(model_files.DEFAULT_MODEL)

    def embed_documents(self, texts):
        # An odd size, to show that any will do.
        return [encoded.vector[:301].tolist() for encoded in self.encoder.encode(texts)]

    def embed_query(self, text):
        return self.embed_documents([text])[0]


def test_langchain_embeddings_recall_by_meaning(location):
    with Memory(location, encoder=SentenceVectors()) as memory:
        for fact in ("I drive a Corolla", "I play the cello", "We have a beagle"):
            memory.scope().remember(fact)
        assert memory.scope().recall("Which car is mine?")[0].text == "I drive a Corolla"


@pytest.mark.parametrize("first", ["os", "huggingface_hub.constants"])
@pytest.mark.slow
def test_telemetry_is_off_before_the_libraries_start(location, first):
    code = f"""
        import os, {first}
        Memory(sys.argv[1]).scope().remember("x")
        from huggingface_hub import constants
        print(os.environ["ORT_DISABLE_TELEMETRY"], constants.HF_HUB_DISABLE_TELEMETRY)
    """
    bare = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    assert finish(start_python(code, location, env=bare)) == "1 True\n"


class Api:
    """A provider whose vectors depend on `version`, and who takes `limit` texts at once."""

    model = "embedder"

    def __init__(self, limit=10_000, version=1, noise=0.0):
        self.limit, self.version, self.noise = limit, version, noise
        self.requests, self.is_down = [], False

    def embed_documents(self, texts):
        self.requests.append(texts)
        if self.is_down or len(texts) > self.limit or any("poison" in one for one in texts):
            raise RuntimeError("400")
        seeds = ([self.version, zlib.crc32(one.encode())] for one in texts)
        noise = self.noise * np.random.default_rng(len(self.requests)).standard_normal(64)
        return [np.random.default_rng(seed).standard_normal(64) + noise for seed in seeds]

    def embed_query(self, text):
        return self.embed_documents([text])[0]


def as_function(api):
    return lambda texts: api.embed_documents(texts)


def test_a_function_is_called_once_for_a_message_and_never_under_the_lock(location):
    api = Api()

    def embed(texts):
        with waiting_at_most(0.5):
            other.scope().values("v").set("is free", True)
        return api.embed_documents(texts)

    with Memory(location, encoder=False) as other, Memory(location, encoder=embed) as memory:
        memory.scope().thread("t").add("The ferry leaves at nine.")
        memory.scope().recall("When is the ferry?")
        api.requests.clear()
        memory.scope().thread("t").add("The hotel is in Porto.")
        memory.scope().recall("Where is the hotel?")
    assert api.requests == [["The hotel is in Porto."], ["Where is the hotel?"]]


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "most"), [(100, 20), (96, 20), (25, 55), (10, 100)])
def test_a_providers_limit_costs_few_requests(limit, most):
    with Memory(":memory:", encoder=(api := Api(limit))) as memory:
        memory.scope().thread("t").add([f"Parcel {number} came." for number in range(600)])
        assert memory.scope().stats().unencoded == 0 and len(api.requests) <= most
        assert len(memory._core.encoding.texts(list(map(str, range(300))))) == 300
        assert memory.scope().recall("What did we talk about last time?") is not None


@pytest.mark.slow
def test_a_bad_text_or_an_outage_costs_few_requests():
    with Memory(":memory:", encoder=(api := Api(100))) as memory:
        notes = ["poison" if number == 300 else f"Parcel {number}" for number in range(600)]
        with pytest.warns(AfterwordWarning, match="not encoded yet"):
            memory.scope("al").thread("t").add(notes)
        assert memory.scope().stats().unencoded == 1 and len(api.requests) <= 40
        api.is_down, api.requests = True, []
        with pytest.warns(AfterwordWarning, match="not encoded yet"):
            memory.scope("bo").thread("t").add(notes)
        assert len(api.requests) == 2


def test_a_provider_that_is_down_at_first_is_asked_again_at_once():
    api = Api()
    api.is_down = True
    with Memory(":memory:", encoder=api) as memory:
        with pytest.warns(AfterwordWarning, match="not encoded yet"):
            memory.scope().remember("apple")
        api.is_down = False
        assert texts(memory.scope().recall("apple")) == ["apple"]
        assert memory.scope().stats().unencoded == 0


@pytest.mark.parametrize("given", [lambda api: api, as_function], ids=["object", "function"])
def test_another_model_under_the_same_name_is_refused_until_reindexed(location, given):
    with Memory(location, encoder=given(Api())) as first:
        first.scope().remember("apple")
        with Memory(location, encoder=given(Api(noise=0.03))) as same:
            assert texts(same.scope().recall("apple")) == ["apple"]
        with Memory(location, encoder=given(Api(version=2))) as changed:
            with pytest.raises(EncoderMismatchError, match="another model"):
                changed.scope().recall("apple")
            changed.reindex()
        with pytest.raises(EncoderMismatchError):
            first.scope().recall("apple")
    with Memory(location, encoder=given(Api(version=2))) as memory:
        assert texts(memory.scope().recall("apple")) == ["apple"]


def test_an_encoder_that_gives_random_vectors_opens_its_database_again(location):
    for text in ("apple", "pear"):
        with Memory(location, encoder=FakeEmbeddings(size=32)) as memory:
            memory.scope().remember(text)
            assert text in texts(memory.scope().recall(text))


def test_vectors_of_another_length_are_not_stored():
    with Memory(":memory:", encoder=lambda texts: [[1.0] * size for _ in texts]) as memory:
        size = 8
        memory.scope().remember("apple")
        size = 9
        with pytest.warns(AfterwordWarning, match="had 8 numbers, and now 9"):
            memory.scope().remember("pear")
        assert memory.scope().stats().unencoded == 1
