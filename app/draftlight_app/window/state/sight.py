"""Tells the user, before anything is sent, that the loaded model cannot see a chat's pictures."""

from collections.abc import Callable, Sequence

from draftlight import EngineInfo
from draftlight.internal import short_name
from draftlight_app.store import AttachedPicture, Message
from draftlight_app.window.state.alerts import Alert, Alerts
from draftlight_app.window.state.definitions import count
from draftlight_app.window.state.loader import Loader

CANNOT_SEE = "cannot see"
"""The topic of these alerts. Their banners offer a model that can."""


class Sight:
    def __init__(self, loader: Loader, alerts: Alerts) -> None:
        self._loader, self._alerts = loader, alerts
        self._agreed: set[tuple[int, str]] = set()
        """The chats that go on with the words alone, each with the model."""
        self._seen: tuple[object, ...] = ()

    def follow(self, chat: int, unsent: Sequence[AttachedPicture]) -> None:
        """`unsent` are the pictures in the composer and the editors."""
        info = self._loader.info
        blind = _why(info) if info and not info.sees else None
        if self._seen != (seen := (chat, blind, tuple(unsent))):
            self._seen = seen
            self._alerts.clear(CANNOT_SEE)
            if blind is not None and unsent:
                self._alerts.add(Alert(CANNOT_SEE, blind, "warning", chat=chat))

    def allows(self, chat: int, history: Sequence[Message], again: Callable[[], object] = lambda: None) -> bool:
        """A reply to the last of `history`. If not, an alert says why, and may offer to go on, through `again`."""
        info = self._loader.info
        if info is None or info.sees or not (earlier := sum(len(message.all_pictures) for message in history)):
            return True
        key = chat, info.model

        def go_on() -> None:
            self._agreed.add(key)
            again()

        if any(last.pictures for last in [message for message in history if message.role == "user"][-1:]):
            text = f"The message was not sent. {_why(info)} Remove its pictures, or take a model that can."
            self._alerts.replace(Alert(CANNOT_SEE, text, chat=chat))
        elif key in self._agreed:
            return True
        else:
            text = f"{_why(info)} This chat has {count(earlier, 'picture')}, so nothing was sent yet."
            self._alerts.replace(Alert(CANNOT_SEE, text, "warning", ("Go On with the Words Alone", go_on), chat))
        return False


def _why(info: EngineInfo) -> str:
    return info.cannot_see.replace(info.model, short_name(info.model), 1)
