"""MCP servers for tests.

As a script it is a server on stdio, written by hand: it starts at once, and can misbehave as no SDK would. With `sdk`
as its argument, and in `on_loopback`, it is the SDK's own server.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

NUMBER, TEXT = {"type": "number"}, {"type": "string"}
DOT = "R0lGODlhAQABAIAAAAAAAP///ywAAAAAAQABAAACAUQAOw=="
"""A GIF of one pixel."""
PARAMETERS = {
    "add": {"a": NUMBER, "b": NUMBER},
    "echo": {"text": TEXT},
    "flood": {"megabytes": NUMBER},
    "slow": {"seconds": NUMBER},
    "picture": {"data": TEXT, "times": NUMBER},
    **{name: {} for name in ("fail", "hang", "freeze", "die", "environment", "spawn", "pid")},
}


def entry(*arguments, **more):
    """For `mcp.json`. With `env={"LOG_FILE": path}` it notes each message there, as a line of JSON."""
    return {"command": sys.executable, "args": [__file__, *arguments], **more}


def write_config(path, **servers):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps({"mcpServers": servers}), encoding="utf-8")
    return Path(path)


def logged(path, method="tools/call"):
    """The parameters of the messages of one kind that a server got."""
    lines = Path(path).read_text(encoding="utf-8").splitlines() if Path(path).exists() else []
    return [message.get("params") for message in map(json.loads, lines) if message.get("method") == method]


def _send(**message):
    sys.stdout.buffer.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
    sys.stdout.buffer.flush()


def _spawn():
    """A child in the server's group, and one that leaves it. Neither minds SIGTERM."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    command = [sys.executable, "-c", "import time; time.sleep(60)"]
    children = [subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=apart) for apart in (False, True)]
    return [os.getpid(), *(child.pid for child in children)]


def _call(name, arguments, meta):
    match name:
        case "add" if all(isinstance(arguments.get(key), int | float) for key in "ab"):
            text = str(arguments["a"] + arguments["b"])
        case "echo":
            text = arguments.get("text", "")
        case "flood":
            text = "x" * int(arguments["megabytes"] * 2**20)
        case "slow":
            for step in range(round(arguments["seconds"] * 10)):
                _send(
                    method="notifications/progress", params={"progressToken": meta["progressToken"], "progress": step}
                )
                time.sleep(0.1)
            text = "done"
        case "hang":
            return None
        case "freeze":
            time.sleep(60)
            return None
        case "die":
            print(f"Giving up, with {os.environ.get('API_KEY')}", file=sys.stderr, flush=True)
            os._exit(3)
        case "environment":
            text = json.dumps(dict(os.environ))
        case "picture":
            picture = {"type": "image", "data": arguments.get("data", DOT), "mimeType": "image/gif"}
            return {"content": [picture] * arguments.get("times", 1)}
        case "spawn":
            text = json.dumps(_spawn())
        case "pid":
            text = str(os.getpid())
        case _:
            return {"content": [{"type": "text", "text": "It failed."}], "isError": True}
    return {"content": [{"type": "text", "text": text}]}


def _serve_by_hand(mode):
    print("A banner, as many servers print one.", flush=True)
    if mode == "mute":
        time.sleep(60)
    if mode == "crash":
        sys.exit(f"No such account: {os.environ.get('API_KEY')}")
    tools = [
        {"name": name, "description": f"The tool {name}.", "inputSchema": {"type": "object", "properties": properties}}
        for name, properties in PARAMETERS.items()
    ]
    if mode == "wordy":
        tools[0]["description"] = "Words. " * 200_000
    for line in sys.stdin.buffer:
        if log := os.environ.get("LOG_FILE"):
            with Path(log).open("ab") as file:
                file.write(line)
        message = json.loads(line)
        params, result = message.get("params", {}), None
        match message["method"]:
            case "initialize":
                about = {"name": "test", "version": "1"}
                result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
            case "tools/list":
                result = {"tools": tools[2:]} if params.get("cursor") else {"tools": tools[:2], "nextCursor": "more"}
            case "tools/call":
                result = _call(params["name"], params.get("arguments") or {}, params.get("_meta"))
            case _ if "id" in message:
                _send(id=message["id"], error={"code": -32601, "message": "Method not found"})
        if result is not None:
            _send(id=message["id"], result=result)


def _sdk_server():
    import anyio
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("test", log_level="CRITICAL")

    @server.tool()
    async def add(a: int, b: int) -> int:
        """Adds two numbers."""
        return a + b

    @server.tool()
    async def echo(text: str) -> str:
        return text

    @server.tool(structured_output=False)
    async def flood(megabytes: float) -> str:
        return "x" * int(megabytes * 2**20)

    @server.tool()
    async def hang() -> str:
        await anyio.sleep(60)
        return ""

    return server


@contextmanager
def on_loopback(key=None, sse=False, port=0, **options):
    """Gives the address. With a `key`, a request must have it as its bearer token."""
    import uvicorn
    from sse_starlette.sse import AppStatus
    from starlette.responses import Response

    AppStatus.disable_automatic_graceful_drain()  # Or one server's end would end the streams of all later ones.
    inner = _sdk_server().sse_app() if sse else _sdk_server().streamable_http_app(**options)

    async def app(scope, receive, send):
        refused = (
            key and scope["type"] == "http" and (b"authorization", f"Bearer {key}".encode()) not in scope["headers"]
        )
        await (Response(status_code=401) if refused else inner)(scope, receive, send)

    config = uvicorn.Config(app, "127.0.0.1", port, log_config=None, ws="none", timeout_graceful_shutdown=0.1)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        while not server.started and thread.is_alive():
            time.sleep(0.01)
        yield f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}/{'sse' if sse else 'mcp'}"
    finally:
        server.should_exit = True
        thread.join()


if __name__ == "__main__":
    if sys.argv[1:] == ["sdk"]:
        _sdk_server().run()
    else:
        _serve_by_hand("".join(sys.argv[1:2]))
