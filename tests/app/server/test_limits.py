"""Who is let in, how much, and what happens when either side leaves."""

import asyncio
import socket

import pytest

from draftlight import DraftlightError, Progress
from draftlight_app.server import Config, Server
from draftlight_app.server.errors import ApiError
from draftlight_app.server.guard import check_source
from draftlight_app.worker import LoadRequest
from support.scripted import Gate, make_rounds
from support.served import CHAT, MESSAGES, RESPONSES, receive, wait_for

ROUTES = (CHAT, RESPONSES, MESSAGES)


def test_a_web_page_cannot_use_the_server(serve):
    served = serve()
    port = served.server.port
    foreign = [{"Host": host} for host in (f"evil.example:{port}", "localhost.evil.example", "127.0.0.1@x.example", "")]
    foreign += [{"Origin": origin} for origin in ("https://evil.example", "null", "http://localhost:3000")]
    for headers in foreign:
        for method, path in (*(("POST", path) for path in ROUTES), ("GET", "/health"), ("OPTIONS", "/v1/models")):
            status, body = served.call({} if method == "POST" else None, path, method, headers)
            assert (status, body["error"]["type"]) == (403, "permission_error"), headers
    assert served.engine.prompts == []
    own = [{"Host": f"LocalHost:{port}"}, {"Host": f"[::1]:{port}"}, {"Origin": f"http://127.0.0.1:{port}"}]
    assert [served.call({}, headers=headers)[0] for headers in own] == [200] * 3


def test_an_allowed_origin_passes_the_browsers_check_but_still_needs_the_key(serve):
    served = serve(origins=("app://notes",), hosts=("desk.local",), api_key="sesame")
    page = {"Origin": "app://notes", "Host": "desk.local"}
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    with served.send(None, method="OPTIONS", headers=page | asking).getresponse() as response:
        assert (response.status, response.getheader("access-control-allow-origin")) == (200, "app://notes")
    keys = [{}, {"Authorization": "Bearer sesam"}, {"Authorization": "Bearer é"}, {"Authorization": "Bearer sesame"}]
    assert [served.call({}, headers=page | key)[0] for key in keys] == [401, 401, 401, 200]
    assert served.chat().choices


def test_every_route_but_health_needs_the_key_in_either_header(serve):
    served = serve(api_key="sesame")
    for path in (*ROUTES, f"/v1{MESSAGES}", f"{MESSAGES}/count_tokens", f"{RESPONSES}/input_tokens"):
        body = {"input": "Hello"} if RESPONSES in path else {"messages": [{"role": "user", "content": "Hello"}]}
        keys = [
            {},
            {"x-api-key": "sesam"},
            {"x-api-key": "sesame"},
            {"x-api-key": "other", "Authorization": "Bearer sesame"},
        ]
        assert [served.call(body, path, headers=key)[0] for key in keys] == [401, 401, 200, 200], path
    steps = len(served.activities)
    assert served.call(None, "/health", "GET") == (200, {"status": "ok"})
    assert [step for step in served.activities[steps:] if step.route] == []


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1"])
def test_any_address_but_loopback_needs_a_key(host):
    with pytest.raises(DraftlightError, match="needs an API key"):
        Config(host=host)
    public = Config(host=host, api_key="key")
    check_source(public, {"host": "192.0.2.1:80"})
    for config, name in ((public, "evil.example"), (Config(), "192.0.2.1")):
        with pytest.raises(ApiError, match="foreign"):
            check_source(config, {"host": name})


def test_a_body_over_the_limit_gets_413_however_it_is_sent(serve):
    served, body = serve(), b" " * (8 * 2**20 + 1)
    for status, reply in (
        served.call(body),
        served.call(iter([body])),
        served.call(body, RESPONSES),
        served.call(body, f"{MESSAGES}/count_tokens"),
        served.call(b"", headers={"Content-Length": "9999999999"}),
    ):
        assert (status, reply["error"]["message"]) == (
            413,
            "The body is over the limit of 8 MiB, or 128 MiB with its pictures.",
        )


def test_a_full_queue_gets_429_and_a_client_that_leaves_frees_its_place(serve):
    gate = Gate()
    served = serve([gate], "Next", max_queue=2)
    running = served.send({})
    assert gate.reached.wait(20)
    leaving = served.send({"messages": [{"role": "user", "content": "never read"}]})
    wait_for(lambda: len(served.states()) == 2)
    status, body = served.call({})
    assert (status, body["error"]["code"]) == (429, "queue_full")
    leaving.close()
    wait_for(lambda: served.states()[1] == "cancelled")
    following = served.send({})
    wait_for(lambda: len(served.states()) == 4)
    gate.open()
    assert (receive(running)[0], receive(following)[1]["choices"][0]["message"]["content"]) == (200, "Next")
    assert [prompt[0]["content"] for prompt in served.engine.prompts] == ["Hello", "Hello"]


@pytest.mark.parametrize(
    ("path", "body"),
    [(CHAT, {}), (CHAT, {"stream": True, "n": 3}), (RESPONSES, {"stream": True}), (MESSAGES, {"stream": True})],
)
@pytest.mark.parametrize("before", [[Progress("prompt", "Reading")], make_rounds("So far")], ids=["prompt", "reply"])
def test_a_disconnect_cancels_the_work_and_the_next_request_is_served(serve, path, body, before):
    gate = Gate()  # Never opened: only a cancellation gets the worker past it.
    served = serve([*before, gate], "Next")
    connection = served.send(body, path)
    assert gate.reached.wait(20)
    connection.close()
    assert served.chat().choices[0].message.content == "Next"
    assert served.states() == ["cancelled", "done"]


def test_stopping_one_choice_ends_its_request(serve):
    gate = Gate()
    served = serve("First", [gate], "Next")
    connection = served.send({"n": 5})
    assert gate.reached.wait(20)
    served.server.cancel(2)
    assert receive(connection)[1]["error"]["code"] == "cancelled"
    assert served.chat().choices[0].message.content == "Next"
    assert served.states() == ["done", "cancelled", "done"]


def test_the_window_gets_its_turn_between_two_choices_and_cannot_mix_two_models(serve):
    gate = Gate()
    served = serve([gate])
    connection = served.send({"n": 2})
    assert gate.reached.wait(20)

    async def swap():
        job = served.worker.load(LoadRequest(model="other"))
        gate.open()
        await job.result()

    asyncio.run(swap())
    assert receive(connection)[1]["error"]["code"] == "model_changed"


def test_closing_answers_every_request_and_frees_the_port(serve):
    gate = Gate()
    served = serve([gate])
    connections = [served.send({}), served.send({"stream": True})]
    wait_for(lambda: len(served.states()) == 2 and gate.reached.is_set())
    served.server.close()
    assert [receive(connection)[1]["error"]["message"] for connection in connections] == ["The server is stopping."] * 2
    wait_for(lambda: served.worker.backlog == 0)
    with Server(served.worker, Config(port=served.server.port), None) as again:
        again.start()
        assert served.call(None, "/v1/models", "GET")[0] == 200


def test_a_taken_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        with pytest.raises(DraftlightError, match=f"Port {port} is in use"):
            Server(None, Config(port=port), None)
