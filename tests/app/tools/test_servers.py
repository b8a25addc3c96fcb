import asyncio
import json
import logging
import os
import subprocess
import sys
import time

import psutil
import pytest

from draftlight.internal import Picture
from draftlight_app.tools import Result, Servers, ServerTool, State, Toolbox, connection
from support.mcp_server import DOT, PARAMETERS, entry, logged, on_loopback, write_config

KEY = "sk-test-7f3a9c"


@pytest.fixture
def serve(tmp_path):
    opened = []

    def serve(**entries):
        opened.append(servers := Servers(write_config(tmp_path / "servers.json", **entries)))
        box = asyncio.run(servers.toolbox(servers.names))
        return servers, box, lambda name, **arguments: asyncio.run(servers.call(box.find(name), arguments))

    yield serve
    for servers in opened:
        servers.close()


def until(condition):
    end = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.02)


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_lists_every_page_of_tools_and_calls_them(serve):
    _, box, call = serve(one=entry())
    assert [tool.alias for tool in box.tools] == list(PARAMETERS)
    assert box.schemas[0]["function"]["parameters"] == {"type": "object", "properties": PARAMETERS["add"]}
    assert call("add", a=2, b=3) == Result("5")
    assert call("echo", text="Zoë 模型\n🦜") == Result("Zoë 模型\n🦜")
    assert call("fail") == Result("It failed.", failed=True)
    assert call("picture") == Result("[picture 1: 1 by 1 pixels]", pictures=(Picture.from_base64(DOT),))
    damaged, many = call("picture", data=DOT[:32]), call("picture", times=17)
    assert ("left out. It is damaged" in damaged.text, damaged.pictures) == (True, ())
    assert (many.text.endswith("left out: a result may have 16]"), len(many.pictures)) == (True, 16)


def test_tools_of_one_name_reach_their_own_servers(serve):
    _, box, call = serve(one=entry(), **{"the other": entry("sdk")})
    assert box.find("add") is None
    assert (box.find("the_other_add").server, box.find("pid").server) == ("the other", "one")
    assert call("the_other_add", a=1, b=2) == Result("3")
    assert "validation error" in call("the_other_add", a="x").text
    assert call("one_add", a="x").text == "It failed."


def test_no_two_tools_get_one_name():
    pairs = [("a", "x"), ("b", "x"), ("c", "a_x"), ("a.", "y"), ("a_", "y"), ("d", "p.q"), ("d", "p_q")]
    box = Toolbox([ServerTool(server=server, name=name, alias="") for server, name in pairs])
    assert [(tool.server, tool.name) for tool in box.tools] == pairs
    assert box.find("a_x").server == "c"


def test_a_server_gets_only_its_environment_and_tells_no_secret(serve, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    monkeypatch.setenv("HF_TOKEN", "not for servers")
    monkeypatch.setenv("PASSED_ON", "from our shell")
    env = {"API_KEY": KEY, "PORT": 8080, "OTHER": "${env:PASSED_ON}"}
    servers, _, call = serve(one=entry(env=env), two=entry("crash", env={"API_KEY": 'a "quoted" key'}))
    seen = json.loads(call("environment").text)
    assert (seen["API_KEY"], seen["PORT"], seen["OTHER"]) == ("[hidden]", "8080", "[hidden]")
    assert not {"HF_TOKEN", "PASSED_ON", "DRAFTLIGHT_HOME", "DRAFTLIGHT_SERVER", "PYTHONPATH"} & seen.keys()
    assert call("echo", text=json.dumps(['a "quoted" key'])).text == '["[hidden]"]'
    assert call("echo", text="x" * 99_995 + KEY).text.startswith("x" * 99_995 + "[hidd\n")
    assert call("die").text.endswith("Giving up, with [hidden]")
    assert servers.status("two").problem.endswith("No such account: [hidden]")
    assert KEY not in caplog.text + repr(servers.configs)


def test_servers_that_do_not_start_say_why_and_leave_the_others(serve):
    _, box, call = serve(
        good=entry(),
        missing={"command": "no-such-program"},
        joined={"command": "no-such-program -y thing"},
        lost=entry(cwd="/no/such/folder"),
        crash=entry("crash"),
        wordy=entry("wordy"),
        bad={"args": []},
        off=entry(disabled=True),
    )
    problems = dict(box.problems)
    assert problems.keys() == {"missing", "joined", "lost", "crash", "wordy", "bad"}
    assert "the program no-such-program was not found" in problems["missing"]
    assert 'the rest goes into "args"' in problems["joined"]
    assert "folder /no/such/folder does not exist" in problems["lost"]
    assert problems["crash"].startswith("The server crash ended with status 1. Its last words:\n")
    assert "more than 1,000,000 characters to describe" in problems["wordy"]
    assert "neither" in problems["bad"]
    assert call("add", a=1, b=1).text == "2"


def test_a_server_that_never_answers_is_given_up(serve, monkeypatch):
    monkeypatch.setattr(connection, "START_SECONDS", 0.2)
    assert "did not start within 0.2 seconds" in serve(one=entry("mute", timeout=0.1))[1].problems[0][1]


def test_a_server_that_dies_is_started_again_but_the_call_is_not_repeated(serve, tmp_path):
    servers, _, call = serve(one=entry(env={"LOG_FILE": str(tmp_path / "log")}))
    result = call("die")
    assert result.failed and result.text.startswith("The server one ended with status 3.")
    pid = int(call("pid").text)
    assert [params["name"] for params in logged(tmp_path / "log")] == ["die", "pid"]
    psutil.Process(pid).kill()
    until(lambda: servers.status("one").state is State.FAILED)


def test_a_hung_call_is_given_up_unless_it_reports_progress(serve, monkeypatch):
    _, _, call = serve(one=entry(timeout=1.5))
    monkeypatch.setattr(connection, "CHECK_SECONDS", 0.1)
    first = call("pid").text
    assert call("slow", seconds=1.6) == Result("done")
    assert call("freeze") == Result("The server one gave no answer in 1.5 seconds, so the call was cancelled.", True)
    assert int(call("pid").text) != int(first) and gone(int(first))


def test_stop_cancels_a_call_and_tells_the_server(serve, tmp_path):
    servers, box, call = serve(one=entry(env={"LOG_FILE": str(log := tmp_path / "log")}))
    pid = call("pid").text

    async def stop_midway():
        task = asyncio.create_task(servers.call(box.find("hang"), {}))
        await asyncio.to_thread(until, lambda: len(logged(log)) == 2)
        task.cancel()
        await task

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(stop_midway())
    until(lambda: logged(log, "notifications/cancelled"))
    assert call("pid").text == pid
    assert [params["name"] for params in logged(log)] == ["pid", "hang", "pid"]


def check_floods(call):
    assert call("flood", megabytes=3) == Result(
        "x" * 100_000 + "\n[Cut short: the whole result has 3,145,728 characters.]"
    )
    result = call("flood", megabytes=33)
    assert result.failed and "sent a message of more than 32 MB" in result.text
    assert call("add", a=1, b=1) == Result("2")


def test_megabytes_are_cut_or_refused(serve):
    check_floods(serve(one=entry())[2])


def test_closing_ends_a_server_and_its_children(serve):
    servers, _, call = serve(one=entry())
    pids = json.loads(call("spawn").text)
    servers.close()
    until(lambda: all(map(gone, pids)))


def test_no_server_outlives_a_killed_program(tmp_path):
    config = write_config(tmp_path / "mcp.json", one=entry(env={"LOG_FILE": str(log := tmp_path / "log")}))
    script = (
        "import pathlib, sys; from asyncio import run; from draftlight_app.tools import Servers;"
        "servers = Servers(pathlib.Path(sys.argv[1])); box = run(servers.toolbox(['one']));"
        "print(run(servers.call(box.find('spawn'), {})).text, flush=True); run(servers.call(box.find('freeze'), {}))"
    )
    with subprocess.Popen([sys.executable, "-c", script, config], stdout=subprocess.PIPE) as program:
        pids = json.loads(program.stdout.readline())
        until(lambda: len(logged(log)) == 2)
        family = [child.pid for child in psutil.Process(program.pid).children(recursive=True)]
        program.kill()
        assert set(pids) < set(family)
        until(lambda: all(map(gone, family)))


@pytest.mark.parametrize("options", [{}, {"json_response": True}, {"sse": True}], ids=str)
def test_over_http_with_a_key(serve, options, monkeypatch):
    with on_loopback(KEY, **options) as url:
        monkeypatch.setitem(os.environ, "ALL_PROXY", "unusable://")
        headers = {"Authorization": f"Bearer {KEY}"}
        servers, box, call = serve(web={"url": url, "headers": headers}, locked={"url": url})
        assert (call("echo", text=f"is {KEY}"), box.find("add").host) == (Result("is [hidden]"), "")
        assert box.problems[0][1].startswith("The server locked answered 401 Unauthorized. Check the key")
        if not options.get("sse"):
            check_floods(call)
        servers.close()


def test_a_server_on_http_that_goes_away_and_comes_back(serve):
    with on_loopback() as url:
        servers, _, call = serve(web={"url": url, "timeout": 1.5})
        assert "gave no answer in 1.5 seconds" in call("hang").text
    result = call("add", a=1, b=1)
    assert result.failed and result.text.startswith("The server web cannot be reached at 127.0.0.1:")
    with on_loopback(port=int(url.split(":")[2].removesuffix("/mcp"))):
        assert call("add", a=1, b=1) == Result("2")
        servers.close()


def test_nothing_starts_until_it_is_turned_on(tmp_path):
    snippet = {"one": entry(env={"LOG_FILE": str(log := tmp_path / "log")}, alwaysAllow=["add"], disabled=False)}
    with Servers() as servers:
        servers.add(json.dumps({"mcpServers": snippet}))
        servers.start("one")
        assert asyncio.run(servers.toolbox(["one"])).problems == [("one", "The server one is turned off.")]
        assert asyncio.run(servers.call(ServerTool(server="one", name="add", alias="add"), {})).failed
        assert not log.exists()
        servers.turn("one", True)
        until(lambda: servers.status("one").state is State.RUNNING)
        box = asyncio.run(servers.toolbox(["one"]))
        assert not servers.allows(box.find("add"))
        pid = int(asyncio.run(servers.call(box.find("pid"), {})).text)
        servers.turn("one", False)
        until(lambda: gone(pid))
        assert servers.status("one").state is State.OFF


def test_permissions_are_kept_for_one_tool_of_one_program():
    def tool(server, name):
        return ServerTool(server=server, name=name, alias=name)

    servers = Servers()
    write_config(servers.path, one=entry(env={"API_KEY": KEY}), two=entry())
    servers.reload()
    servers.allow(tool("one", "add"))
    servers.allow(tool("one", "echo"))
    servers.revoke("one", "echo")
    asked = [tool("one", "add"), tool("one", "echo"), tool("two", "add")]
    assert list(map(Servers().allows, asked)) == [True, False, False]
    assert not Servers(servers.path).allows(asked[0])
    write_config(servers.path, one=entry(env={"API_KEY": "a newer key"}))
    assert Servers().allows(asked[0])
    write_config(servers.path, one=entry("another program"))
    assert not Servers().allows(asked[0])
    servers.remove("one")
    servers.add(json.dumps({"one": entry(env={"API_KEY": KEY})}))
    assert not Servers().allows(asked[0])
