"""All the state of one run, put together."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from typing import Any

from draftlight import GpuFaultError, Settings, Trace, on_gpu_fault
from draftlight_app.fitting import write_prompt
from draftlight_app.store import Message, Preferences, Recorder, Store, StoreError, prompt_messages
from draftlight_app.tools import Servers
from draftlight_app.window.state.alerts import Alert, Alerts
from draftlight_app.window.state.background import cancel_tasks, in_thread, spawn
from draftlight_app.window.state.chat_list import ChatList
from draftlight_app.window.state.context import Context
from draftlight_app.window.state.conversation import Conversation
from draftlight_app.window.state.drafting import Drafting
from draftlight_app.window.state.hook import Hook
from draftlight_app.window.state.loader import Loader
from draftlight_app.window.state.read_ahead import ReadAhead
from draftlight_app.window.state.replies import Replies
from draftlight_app.window.state.tool_servers import ToolServers
from draftlight_app.worker import Worker

_CLOSING_SECONDS, _RETRY_SECONDS = 1.5, 2.0


class Session:
    """Make it inside the running loop. `flags` holds the settings given on the command line."""

    def __init__(self, worker: Worker, flags: Mapping[str, Any] | None = None) -> None:
        self._loop = asyncio.get_running_loop()
        self._retrying = False
        self.worker = worker
        self.store_warned: Hook[[]] = Hook()
        """As it does after a repair."""
        self.alerts = alerts = Alerts()
        self.preferences = preferences = Preferences(on_warning=self._warn)
        try:
            self.store = Store.open(on_warning=self._warn)
        except StoreError as error:
            self.store = Store.temporary()
            alerts.add(Alert("store", f"{error} Until then, chats last only as long as this window."))
        if problem := self.store.database.read_only:
            alerts.add(Alert("read only", f"{problem} Until then, they can be read and exported."))
        self.store.on_caught_up = lambda: self._soon(self._caught_up)
        self.loader = loader = Loader(worker, preferences, alerts)
        self.drafting = Drafting(preferences, alerts, flags or {})
        self.servers = Servers()
        self.replies = replies = Replies(worker, self.store, loader, self.drafting, alerts, self.servers)
        self.conversation = conversation = Conversation(self.store, preferences, loader, replies, alerts, flags or {})
        self.chats = ChatList(self.store, preferences, conversation, replies, alerts)
        self.tools = ToolServers(self.servers, worker, loader, conversation, preferences)
        self.context = Context(worker, self.store, loader, conversation, self.tools, alerts)
        self.read_ahead = ReadAhead(worker, self.store, preferences, loader, conversation, replies, self.tools, alerts)
        worker.on_idle = lambda: self._soon(self.read_ahead.others_ended)
        self.shown: Message | None = None
        """The reply that the figures and the side panel describe: the last, unless the user picked another."""
        self.shown_changed: Hook[[]] = Hook()
        self.restart_wanted: Hook[[]] = Hook()
        self._stop_listening = on_gpu_fault(lambda fault: self._soon(lambda: self._offer_restart(fault)))
        loader.about_to_change.connect(replies.stop_running)
        loader.changed.connect(lambda: self.drafting.follow(None if loader.loading else loader.info))
        loader.changed.connect(conversation.settings_changed.emit)
        conversation.changed.connect(lambda: self.show(None))
        replies.trace_read.connect(lambda _: self.shown_changed.emit())

    def start(self, load_flags: Mapping[str, Any]) -> None:
        # Sampling flags are for a new chat: they must not change a stored one.
        last = 0 if self.conversation.flags else self.preferences.get("window.chat", 0)
        self.conversation.open(last if 0 < last < 2**63 else None)
        self.chats.refresh()
        self.loader.start(load_flags)

    @property
    def settings(self) -> Settings:
        return self.drafting.onto(self.conversation.settings)

    @property
    def shown_trace(self) -> Trace | None:
        return self.replies.trace(self.shown) if self.shown else None

    def show(self, message: Message | None) -> None:
        replies = (other for other in reversed(self.conversation.messages) if other.role == "assistant")
        self.shown = message or next(replies, None)
        self.shown_changed.emit()

    def question(self) -> tuple[list[dict[str, Any]], Settings]:
        """The prompt behind the shown reply, for a race or the tuner."""
        messages = self.conversation.messages
        end = next((n for n, message in enumerate(messages) if self.shown and message.id == self.shown.id), None)
        system_prompt, coverage = self.conversation.chat.system_prompt, None if end is None else messages[end].coverage
        if coverage is not None:
            return write_prompt(system_prompt, messages[:end], coverage), self.settings
        return prompt_messages(system_prompt, messages[:end]) if messages[:end] else [], self.settings

    def save(self) -> None:
        self.conversation.save()
        self.drafting.save()
        self.preferences.set("window.chat", self.conversation.chat.id)
        if not self.store.database.read_only:
            self.alerts.clear("read only")
        if self.preferences.saved:
            self.alerts.clear(Preferences.NOT_SAVED)
        if not self.conversation.saved and not self._retrying:
            self._retrying = True
            spawn(self._retry())

    async def _retry(self) -> None:
        while not self.conversation.saved:
            await asyncio.sleep(_RETRY_SECONDS)
            self.conversation.save(quietly=True)
        self._retrying = False
        self.save()

    def at_risk(self) -> str:
        """What closing now would lose, after another try at saving it. Empty if nothing."""
        self.save()
        if self.store.database.path is None:
            if self.store.chats(1):
                return "The chats of this window could not be saved."
            return "What you last typed could not be saved." if self.store.unsent(None) else ""
        count = self.store.catch_up()
        replies = ["A reply" if count == 1 else f"{count} replies"] * bool(count)
        typed = [f"{'what' if count else 'What'} you last typed or set"] * (not self.conversation.saved)
        return f"{' and '.join(replies + typed)} could not be saved." if replies or typed else ""

    async def close(self) -> bool:
        """False if the worker is still in a step that cannot be stopped. All is saved either way."""
        self._stop_listening()
        self.save()
        self.loader.close()
        await self.replies.end(_CLOSING_SECONDS)
        await self.read_ahead.close()
        await cancel_tasks()
        self.store.close()
        await in_thread(self.servers.close)
        return await in_thread(lambda: self.worker.close(_CLOSING_SECONDS))

    def _offer_restart(self, fault: GpuFaultError) -> None:
        self.save()
        self.alerts.replace(Alert("gpu", str(fault), "error", ("Restart", self.restart_wanted.emit)))

    def _caught_up(self) -> None:
        if not self.store.catch_up():
            self.alerts.clear(Recorder.NOT_SAVED)
            self.alerts.clear("saving")
            self.save()

    def _warn(self, text: str) -> None:
        topic = next(filter(text.startswith, (Recorder.NOT_SAVED, Preferences.NOT_SAVED)), "store")
        self._soon(lambda: self.alerts.add(Alert(topic, text, "warning")))
        if topic == "store":
            self._soon(self.store_warned.emit)

    def _soon(self, work: Callable[[], None]) -> None:
        """From any thread."""
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(work)
