"""How much of the context the next message would fill, with its files and pictures."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from draftlight import DraftlightError, Engine, EngineInfo, Tool
from draftlight.internal import PictureError
from draftlight_app.fitting import file_block, files_of, fit_chat, long_wait, picture_tokens, share_text, words_alone
from draftlight_app.store import Attachment, Message, Store, prompt_messages
from draftlight_app.window.state.alerts import Alerts
from draftlight_app.window.state.attaching import Attaching
from draftlight_app.window.state.background import in_thread
from draftlight_app.window.state.conversation import Conversation
from draftlight_app.window.state.live_reply import LiveReply
from draftlight_app.window.state.loader import Loader
from draftlight_app.window.state.tool_servers import ToolServers
from draftlight_app.worker import Worker


@dataclass(frozen=True)
class FileState:
    """What a file's chip says."""

    tokens: int = 0
    note: str = ""
    warns: bool = False


class Context(Attaching):
    def __init__(
        self,
        worker: Worker,
        store: Store,
        loader: Loader,
        conversation: Conversation,
        tools: ToolServers,
        alerts: Alerts,
    ) -> None:
        super().__init__(store, conversation, alerts)
        self._worker, self._loader, self._tools = worker, loader, tools
        self._stored = self._attached = self.typed = 0
        """Tokens of the chat's ended messages with their template, and of the unsent message's files and text."""
        self.pictured = 0
        """Of its pictures."""
        self._picture_tokens: dict[str, int] = {}
        """By digest."""
        self._growing: LiveReply | None = None
        self.files: dict[Attachment, FileState] = {}
        """Of the unsent message."""
        self._file_tokens: dict[Attachment, int] = {}
        self._counted: tuple[object, ...] = ()
        self._counting = self._stale = False

    @property
    def history(self) -> int:
        """Tokens of the chat so far."""
        return self._stored + (self._growing.trace.figures.tokens if self._growing else 0)

    @property
    def message(self) -> int:
        """Tokens of the unsent message."""
        return self._attached + self.pictured + self.typed

    def sent_states(self, files: Sequence[Attachment]) -> dict[Attachment, FileState]:
        """As the chat's latest reply saw them."""
        latest = next((one.coverage for one in reversed(self._conversation.messages) if one.coverage), None)
        given, states = {one.key: one for one in latest.files} if latest else {}, {}
        for file in files:
            if (one := given.get(file.key)) and not one.spans:
                states[file] = FileState(note="The model no longer sees this file.", warns=True)
            elif one and one.share < 1:
                states[file] = FileState(note=f"The latest reply read {share_text(one.share)} of it.")
        return states

    async def count(self) -> None:
        """One count runs at a time; a call during it makes it go round again."""
        self._stale = True
        if self._counting:
            return
        self._counting = True
        try:
            while self._stale and (info := self._loader.info) is not None:
                self._stale = False
                await self._count(info)
        except DraftlightError:  # The model has gone, or its template refuses the chat, which sending will report.
            self._counted, self._stored, self._attached, self.pictured, self.typed = (), 0, 0, 0, 0
        finally:
            self._counting = False
        self.changed.emit()

    async def _count(self, info: EngineInfo) -> None:
        conversation, engine = self._conversation, self._worker.engine
        unsent, messages, system = conversation.unsent, conversation.messages, conversation.chat.system_prompt
        if self._counted[:1] != (model := (info.model, info.runner, info.sees),):
            self._file_tokens, self._picture_tokens = {}, {}
        # Counting a long chat takes the decoder's time, so a reply that is being written goes by its trace.
        if (live := conversation.live) is not None:
            messages = [message for message in messages if message.id != live.message_id]
        tools = self._tools.toolbox.schemas
        given = unsent.attachments, unsent.pictures
        if self._counted != (counted := (model, info.context, tools, system, messages, given)):
            chat = [*messages, Message(role="user", attachments=given[0], pictures=given[1] * info.sees)]
            chat = chat if info.sees else words_alone(chat)
            stored, self._attached, self.files = await in_thread(partial(self._weigh, engine, system, chat, tools))
            *earlier, self.pictured = await in_thread(lambda: [self._weigh_pictures(engine, one) for one in chat])
            self._stored = stored + sum(earlier)
            self._counted = counted
        self._growing = live
        self.typed = await in_thread(partial(engine.count_tokens, unsent.text)) if unsent.text else 0

    def _weigh_pictures(self, engine: Engine, message: Message) -> int:
        """One by one, since a chat may have more of them than a prompt."""
        known = self._picture_tokens
        for one in (one for one in message.all_pictures if one.digest not in known):
            with suppress(PictureError):  # The model cannot take its shape, which sending will report.
                known[one.digest] = picture_tokens([one.picture], engine.count_tokens)
        return sum(known.get(one.digest, 0) for one in message.all_pictures)

    def _weigh(
        self, engine: Engine, system: str, chat: list[Message], tools: Sequence[Tool]
    ) -> tuple[int, int, dict[Attachment, FileState]]:
        """Tokens of the text before the last message, and of its files; and their states.

        A long file counts as its passages. This also builds the files' index, so that it is there for the question.
        """
        count, new = engine.count_tokens, chat[-1].attachments
        count_chat = partial(count, tools=tools)
        words = [replace(message, attachments=()).mapping_pictures(lambda _: ()) for message in chat]
        stored = count_chat(prompt_messages(system, words))
        files = {key: file for key, (_, file) in files_of(chat).items()}
        coverage = fit_chat(system, chat, count_chat, engine.info.context).coverage if files else None
        given = {files[one.key]: one for one in coverage.files} if coverage else {}
        self._file_tokens = sizes = {
            file: self._file_tokens.get(file) or count(file_block(file, file.scope))
            for file, one in given.items()
            if not one.in_passages
        }
        tokens = {
            file: count(file_block(file, one.spans)) if one.in_passages else sizes[file] for file, one in given.items()
        }
        whole = [file for file in new if file in given and not given[file].in_passages]
        wait = long_wait(engine, sum(sizes[file] for file in whole))
        states = {}
        for file in (file for file in new if file in given):
            if file not in whole:
                why = "As you chose," if file.passages else "Too long to read whole, so"
                states[file] = FileState(note=f"{why} each question gets passages.")
            elif wait and sizes[file] >= max(map(sizes.__getitem__, whole)) / 4:
                states[file] = FileState(sizes[file], f"Reading {'them' if whole[1:] else 'it'} takes {wait}.", True)
            else:
                states[file] = FileState(sizes[file])
        attached = sum(tokens[file] for file in states)
        return stored + sum(tokens.values()) - attached, attached, states
