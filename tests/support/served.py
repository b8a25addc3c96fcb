"""A server on a free loopback port, with the official clients and a raw one."""

import asyncio
import contextlib
import functools
import http.client
import json
import re
import time

import openai

from draftlight import Settings
from draftlight_app.server import Config, Server
from draftlight_app.worker import LoadRequest, Worker

HELLO = [{"role": "user", "content": "Hello"}]
CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOL = {"type": "function", "function": {"name": "weather", "description": "", "parameters": SCHEMA}}
BAD_SCHEMA = {"type": "object", "properties": {"city": {"$ref": "#/nowhere"}}}


def call_text(name="weather", **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def client_for(url, key="none"):
    return openai.OpenAI(
        base_url=url, api_key=key, max_retries=0, timeout=60, http_client=openai.DefaultHttpxClient(trust_env=False)
    )


def wait_for(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline, "The condition never came true."
        time.sleep(0.003)


def send(port, body, path=CHAT, method="POST", headers=None):
    """Returns the open connection. A dict gets a message, if the route takes one."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    if isinstance(body, dict):
        body = json.dumps(
            {CHAT: {"messages": HELLO}, MESSAGES: {"messages": HELLO}, RESPONSES: {"input": HELLO}}.get(path, {}) | body
        )
    connection.request(method, path, body, headers or {})
    return connection


def receive(connection):
    """The status, and the JSON or the text."""
    with contextlib.closing(connection), connection.getresponse() as response:
        text = response.read().decode()
        return response.status, json.loads(text) if "json" in response.getheader("content-type") else text


def events_in(text):
    """Of a stream whose events have names."""
    pairs = [
        re.fullmatch("event: (.*)\ndata: (.*)", event).groups() for event in text.removesuffix("\n\n").split("\n\n")
    ]
    events = [json.loads(data) for _, data in pairs]
    assert [event["type"] for event in events] == [name for name, _ in pairs]
    return events


class Served(contextlib.ExitStack):
    def __init__(self, load, model="target", draft="draft", defaults=None, **config):
        super().__init__()
        self.activities = []
        self.worker = Worker(load)
        self.callback(self.worker.close)
        if model:
            asyncio.run(self._load(LoadRequest(model=model, draft=draft)))
        settings = defaults or Settings()
        self.server = self.enter_context(
            Server(self.worker, Config(port=0, **config), lambda _: settings, self.activities.append)
        )
        self.server.start()
        self.client = self.enter_context(client_for(self.server.url, config.get("api_key", "none")))

    async def _load(self, request):
        await self.worker.load(request).result()

    @functools.cached_property
    def anthropic(self):
        import anthropic

        options = {"api_key": self.client.api_key, "max_retries": 0, "timeout": 60}
        address, http = self.server.url.removesuffix("/v1"), anthropic.DefaultHttpxClient(trust_env=False)
        return self.enter_context(anthropic.Anthropic(base_url=address, http_client=http, **options))

    def chat(self, messages=HELLO, **fields):
        return self.client.chat.completions.create(model="any", messages=messages, **fields)

    def send(self, *arguments, **options):
        return self.enter_context(contextlib.closing(send(self.server.port, *arguments, **options)))

    def call(self, *arguments, **options):
        return receive(self.send(*arguments, **options))

    def states(self):
        """The latest of each request."""
        return list({activity.number: activity.state.value for activity in self.activities[:]}.values())
