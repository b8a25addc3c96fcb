from urllib.parse import parse_qs, urlsplit

import pytest

from draftlight import DraftlightError
from draftlight.models import HubMatch, search_hub

FOLDER = {"config.json": b"", "model.safetensors": b""}


def test_language_models_are_listed_with_their_files_and_the_usual_one_first(hub):
    hub.add("a/cat", FOLDER)
    hub.add("b/cat-GGUF", dict.fromkeys(["cat-Q2_K.gguf", "cat-Q4_K_M.gguf", "mmproj-F16.gguf"], b""))
    hub.add("c/cat-pictures", FOLDER)
    hub.add("d/cat-pickled", {"config.json": b"", "pytorch_model.bin": b""})
    hub.add("../cat", FOLDER)
    hub.add("e/dog", FOLDER)
    hub.cards = {"b/cat-GGUF": {"downloads": 9}, "a/cat": {"gated": "manual"}, "c/cat-pictures": {"pipeline_tag": "x"}}
    assert search_hub("cat") == [
        HubMatch(repo="b/cat-GGUF", names=("b/cat-GGUF:Q4_K_M", "b/cat-GGUF:Q2_K"), downloads=9, gated=False),
        HubMatch(repo="a/cat", names=("a/cat",), downloads=0, gated=True),
    ]


def test_the_words_stay_words(hub):
    assert search_hub(" a&limit=1  #模型 ") == []
    query = parse_qs(urlsplit(hub.requests[0][0]).query)
    assert (query["search"], query["limit"]) == (["a&limit=1 #模型"], ["50"])


@pytest.mark.parametrize(
    ("answer", "words"),
    [((200, b"<html>"), "login page"), ((200, b"[1]"), "login page"), ((401, b""), "token"), ((503, b""), "503")],
)
def test_a_wrong_answer_is_explained(hub, answer, words):
    hub.search_answer = answer
    with pytest.raises(DraftlightError, match=words):
        search_hub("cat")


def test_nothing_is_sent_offline_or_for_too_many_words(hub, monkeypatch):
    with pytest.raises(DraftlightError, match="200 characters"):
        search_hub("x" * 201)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(DraftlightError, match="A search needs the hub"):
        search_hub("cat")
    assert hub.requests == []
