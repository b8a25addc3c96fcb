"""Pictures in the three APIs, through the official clients where they can send the case."""

import base64
import gc
import http.server
import io
import json
import os
import threading
import weakref
from types import SimpleNamespace

import anthropic
import numpy as np
import openai
import pytest
from PIL import Image

import draftlight
from draftlight import Settings, internal
from draftlight.internal import Picture
from draftlight_app import seeing
from draftlight_app.server import pictures, queueing
from support.scripted import Gate
from support.seeing import exact, picture, save_seeing, user
from support.served import CHAT, HELLO, MESSAGES, RESPONSES, SCHEMA, TOOL, Served, receive, wait_for

SEES, BLIND = {"sees": True}, {"cannot_see": "target cannot see: it has no vision tower."}
COUNTS = {RESPONSES: f"{RESPONSES}/input_tokens", MESSAGES: f"{MESSAGES}/count_tokens"}
ROUTES = (CHAT, RESPONSES, MESSAGES, *COUNTS.values())
FIELDS = {CHAT: "image_url.url", RESPONSES: "image_url", MESSAGES: "source.data"}


def saved(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


RED, BLUE = (saved(Image.new("RGB", (40, 30), colour), kind) for colour, kind in (("red", "PNG"), ("blue", "JPEG")))


def api(route):
    return next(start for start in FIELDS if route.startswith(start))


def part(route, data):
    """Of bytes, or of an address."""
    text = data if isinstance(data, str) else base64.b64encode(data).decode()
    url = data if isinstance(data, str) else f"data:image/png;base64,{text}"
    source = {"type": "url", "url": url} if url == data else {"type": "base64", "media_type": "image/png", "data": text}
    return {
        CHAT: {"type": "image_url", "image_url": {"url": url}},
        RESPONSES: {"type": "input_image", "image_url": url, "detail": "auto"},
        MESSAGES: {"type": "image", "source": source},
    }[api(route)]


def words(route, text):
    return {"type": "input_text" if api(route) == RESPONSES else "text", "text": text}


def body(route, *contents):
    return {listed(route): [{"role": "user", "content": content} for content in contents]}


def listed(route):
    return "input" if api(route) == RESPONSES else "messages"


def with_result(route, content):
    """An agent's chat, which ends with a tool's result."""
    called = {"name": "weather", "arguments": "{}"}
    steps = {
        CHAT: [
            {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": called}]},
            {"role": "tool", "tool_call_id": "1", "content": content},
        ],
        RESPONSES: [
            {"type": "function_call", "call_id": "1", **called},
            {"type": "function_call_output", "call_id": "1", "output": content},
        ],
        MESSAGES: [
            {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "weather", "input": {}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": content}]},
        ],
    }
    return {listed(route): [*HELLO, *steps[api(route)]]}


def through_client(served, route, fields, **more):
    create, usual = {
        CHAT: (served.client.chat.completions.create, {}),
        RESPONSES: (served.client.responses.create, {}),
        MESSAGES: (served.anthropic.messages.create, {"max_tokens": 4}),
        COUNTS[RESPONSES]: (served.client.responses.input_tokens.count, {}),
        COUNTS[MESSAGES]: (served.anthropic.messages.count_tokens, {}),
    }[route]
    return create(model="any", **usual, **fields, **more)


def refusal(served, route, fields):
    """The message of a 400, once its shape is checked. It begins with the field."""
    stream = {} if route in COUNTS.values() else {"stream": True}
    with pytest.raises((openai.BadRequestError, anthropic.BadRequestError)) as raised:
        through_client(served, route, fields, **stream)
    error = raised.value.body
    if api(route) == MESSAGES:
        error = anthropic.types.ErrorResponse.model_validate(error).error.to_dict()
    else:
        assert error["message"].startswith(f"{error['param']} ")
    assert error["type"] == "invalid_request_error" and len(error["message"]) < 400
    return error["message"]


def given(message):
    return [one["text"] if one["type"] == "text" else one["image"].data for one in message["content"]]


@pytest.mark.parametrize("route", FIELDS)
def test_pictures_reach_the_model_in_their_places_and_the_watcher_gets_none(serve, route):
    served = serve(info=SEES)
    parts = [words(route, "a"), words(route, "b"), part(route, RED), words(route, "c"), part(route, BLUE)]
    assert "notices" not in through_client(served, route, body(route, parts)).to_dict()
    through_client(served, route, with_result(route, parts[2:]))
    (asked,), (*_, result) = served.engine.prompts
    assert (asked["role"], given(asked)) == ("user", ["a\nb", RED, "c", BLUE])
    assert (result["role"], given(result)) == ("tool", [RED, "c", BLUE])
    assert served.activities[0].text == served.activities[1].trace.prompt == "a\nb\n[picture]\nc\n[picture]"
    assert "base64" not in repr(served.activities)
    assert served.client.models.retrieve("target").vision


def test_a_failed_result_and_a_document_keep_their_pictures(serve):
    served, red = serve(info=SEES), part(MESSAGES, RED)
    failed = {"type": "tool_result", "tool_use_id": "1", "content": [red], "is_error": True}
    document = {"type": "document", "title": "Scan", "source": {"type": "content", "content": [red]}}
    through_client(served, MESSAGES, body(MESSAGES, [failed, document]))
    assert list(map(given, served.engine.prompts[0])) == [["Error: ", RED], ["Scan", RED]]


def test_no_address_is_fetched_and_no_file_is_read(serve, tmp_path):
    class Mock(http.server.HTTPServer):
        def verify_request(self, *_):
            visits.append(1)

    served, visits = serve(info=SEES), []
    (path := tmp_path / "red.png").write_bytes(RED)
    with Mock(("127.0.0.1", 0), None) as mock:
        host = f"127.0.0.1:{mock.server_port}"
        for route in ROUTES:
            field = FIELDS[api(route)].replace("data", "url")
            for address in (f"http://{host}/a.png", f"https://{host}/a;base64,AAAA", path.as_uri(), str(path)):
                message = refusal(served, route, body(route, [part(route, address)]))
                assert message.startswith(f"{listed(route)}[0].content[0].{field} is given by an address")
            assert "fetches none" in refusal(served, route, with_result(route, [part(route, f"http://{host}/")]))
        mock.timeout = 0
        mock.handle_request()
    by_id = {"type": "input_image", "file_id": "f"}, {"type": "image", "source": {"type": "file", "file_id": "f"}}
    for route, one in zip(COUNTS, by_id, strict=True):
        assert "file_id is not supported" in refusal(served, route, body(route, [one]))
    assert (visits, served.engine.prompts) == ([], [])


def test_bad_pictures_are_refused_without_waiting_in_the_queue(serve):
    served = serve([gate := Gate()], info=SEES)
    served.send({})
    assert gate.reached.wait(20)
    cases = {
        RED[:60]: "damaged",
        b"": "not a PNG",
        saved(Image.new("RGB", (4, 4)), "BMP"): "not a PNG",
        saved(Image.new("1", (9000, 8000))): "million pixels",
    }
    for route in ROUTES:
        place, red = f"{listed(route)}[0].content", part(route, RED)
        for data, problem in cases.items():
            message = refusal(served, route, body(route, [red, part(route, data)]))
            assert message.startswith(f"{place}[1].{FIELDS[api(route)]} ") and problem in message
        assert "not valid base64" in refusal(served, route, body(route, [part(route, "data:image/png;base64,é?")]))
        assert refusal(served, route, body(route, [red] * 17)).startswith(f"{place}[16] is one picture too many")
        assert "[20].content[0] is one picture too many" in refusal(served, route, body(route, *[[red] * 10] * 21))
        spoken = {listed(route): [{"role": "assistant", "content": [red]}, *HELLO]}
        assert "only in a user's message" in refusal(served, route, spoken)


def test_other_requests_are_answered_while_a_picture_is_decoded(serve, monkeypatch):
    served, gate, read = serve(info=SEES), Gate(), Picture.read
    monkeypatch.setattr(Picture, "read", lambda *arguments: gate.wait(threading.Event()) or read(*arguments))
    slow = served.send(body(CHAT, [part(CHAT, RED)]))
    assert gate.reached.wait(20)
    statuses = [served.call({})[0], served.call(None, "/health", "GET")[0]]
    gate.open()
    assert [*statuses, receive(slow)[0]] == [200] * 3


def test_only_pictures_may_take_a_body_past_the_limit_for_text(serve, monkeypatch):
    served = serve("Yes", [gate := Gate()], info=SEES)
    photo = saved(Image.frombytes("RGB", (1600, 1600), os.urandom(3 * 1600**2)), compress_level=0)
    large = json.dumps(body(CHAT, [part(CHAT, photo)])).replace("+", r"\u002B")  # As .NET writes it.
    assert len(large) > 10 * 2**20 and served.call(large)[0] == 200
    assert given(served.engine.prompts[0][0]) == [photo]
    for wordy in (body(CHAT, "a" * 2**23), body(CHAT, [part(CHAT, RED)]) | {"user": "a" * 2**23}):
        assert served.call(wordy)[0] == 413
    monkeypatch.setattr(queueing, "MAX_QUEUED_BYTES", 15 * 2**20)
    served.send(large)
    assert gate.reached.wait(20)
    assert served.call(large)[1]["error"]["code"] == "queue_full"


def test_a_request_that_has_ended_frees_its_pictures_without_the_collector(serve, monkeypatch):
    served, alive, make = serve(info=SEES, max_queue=2), weakref.WeakSet(), pictures.SentPicture.__init__
    monkeypatch.setattr(pictures.SentPicture, "__init__", lambda one, *a, **k: alive.add(one) or make(one, *a, **k))
    red = part(MESSAGES, RED)
    gc.disable()
    try:
        for route, content, status in [
            (MESSAGES, [red], 200),
            (COUNTS[MESSAGES], [red], 200),
            (MESSAGES, [red, part(MESSAGES, b"")], 400),
            (MESSAGES, [red, words(MESSAGES, "word " * 5000)], 400),
        ]:
            for stream in (False, True):
                assert served.call(body(route, content) | {"stream": stream}, route)[0] == status
                wait_for(lambda: not alive)
    finally:
        gc.enable()


def test_what_has_no_effect_is_noticed(serve):
    served, frames = serve(info=SEES), [Image.new("RGB", (4, 4), colour) for colour in ("red", "blue")]
    for one, word in [
        (part(RESPONSES, RED) | {"detail": "low"}, "detail"),
        (part(MESSAGES, RED) | {"transformations": {"oversized_image": "error"}}, "oversized_image"),
        (part(CHAT, saved(frames[0], "GIF", save_all=True, append_images=frames[1:])), "first frame"),
    ]:
        (notice,) = served.call(body(CHAT, [one, one]))[1]["notices"]
        assert word in notice


def test_a_model_that_cannot_see_says_so_and_names_one_that_can(serve, monkeypatch):
    served = serve(info=BLIND)
    seeing._other_than.cache_clear()
    for route in ROUTES:
        message = refusal(served, route, body(route, [part(route, RED)]))
        assert BLIND["cannot_see"] in message and internal.seeing_model().name in message
    monkeypatch.setattr(internal, "missing_mmproj", lambda name: SimpleNamespace(command=f"get {name} --mmproj"))
    assert "`get target --mmproj` downloads" in refusal(served, CHAT, body(CHAT, [part(CHAT, RED)]))
    monkeypatch.setattr(internal, "missing_mmproj", lambda _: None)
    monkeypatch.setattr(internal, "is_on_disk", lambda _: True)
    monkeypatch.setattr(draftlight.models, "look_up", lambda _: SimpleNamespace(sees=True))
    assert "load it again" in refusal(served, CHAT, body(CHAT, [part(CHAT, RED)]))
    assert (served.engine.prompts, served.client.models.retrieve("target").vision) == ([], False)


@pytest.mark.parametrize("route", FIELDS)
def test_an_agent_goes_on_with_a_model_that_cannot_see(serve, route):
    served, parts = serve(info=BLIND), [words(route, "Look"), part(route, b"no picture"), *[part(route, RED)] * 20]
    tool = {CHAT: TOOL, RESPONSES: {"type": "function", "name": "f"}, MESSAGES: {"name": "f", "input_schema": SCHEMA}}
    chats = [with_result(route, parts), body(route, parts) | {"tools": [tool[route]]}]
    for fields in chats[: 1 if route == CHAT else 2]:
        (notice,) = through_client(served, route, fields).notices
        note = f"\n[{parts[1]['type']} left out: only text can be read]"
        assert served.engine.prompts[-1][-1]["content"] == "Look" + note * 21
        assert BLIND["cannot_see"] in notice
        assert route == CHAT or through_client(served, COUNTS[route], fields).input_tokens > 21


def test_the_model_that_answers_decides_and_not_the_one_that_was_loaded_on_arrival(serve):
    served = serve([gate := Gate()], "Yes", info=SEES)
    served.send({})
    assert gate.reached.wait(20)
    red = [part(CHAT, RED)]
    waiting = [served.send(body(CHAT, red) | {"stream": True}), served.send(with_result(CHAT, red))]
    wait_for(lambda: len(served.states()) == 3)
    served.engine._info = {**served.engine._info, **BLIND, "sees": False}
    served.engine.load("target")
    gate.open()
    (status, refused), (_, answered) = map(receive, waiting)
    assert (status, refused["error"]["code"], "left out" in answered["notices"][0]) == (400, "model_cannot_see", True)


def test_each_api_counts_and_answers_a_picture_as_transformers_does(tmp_path):
    model, shown = save_seeing(tmp_path, "qwen3.5"), picture(1, 200, 130)
    prompt, logits = exact(model, [user("Look", shown)])
    with Served(draftlight.load, str(tmp_path), None, Settings(temperature=0, max_tokens=4)) as served:

        def asked(route, data=shown.data, **more):
            return through_client(served, route, body(route, [words(route, "Look"), part(route, data)]), **more)

        chat, response, message, *counts = map(asked, ROUTES)
        with asked(MESSAGES, stream=True) as stream:
            opening = next(stream).message.usage
        read = message.usage.input_tokens + message.usage.cache_read_input_tokens
        usages = [response.usage, opening, *counts]
        assert [chat.usage.prompt_tokens, read, *(usage.input_tokens for usage in usages)] == [len(prompt)] * 6
        assert chat.choices[0].message.content == response.output_text == message.content[0].text
        for data, agrees in ((shown.data, True), (picture(2, 200, 130).data, False)):
            first = asked(CHAT, data, logprobs=True, top_logprobs=5).choices[0].logprobs.content[0].top_logprobs
            wanted = sorted(logits[-1] - np.logaddexp.reduce(logits[-1]), reverse=True)[:5]
            assert np.allclose([one.logprob for one in first], wanted, atol=0.1) == agrees
        in_result = (
            through_client(served, COUNTS[MESSAGES], with_result(MESSAGES, one))
            for one in ("", [part(MESSAGES, shown.data)])
        )
        without, within = (count.input_tokens for count in in_result)
        assert within - without == len(prompt) - len(exact(model, [user("Look")])[0])
