"""The latest requests, built up from the server's activity. No Qt; nothing of it is saved."""

import time
from dataclasses import dataclass, field

from draftlight import Trace
from draftlight_app.server import Activity, State

KEPT = 50
"""Ended requests. Open ones are all kept."""


@dataclass(eq=False)
class Request:
    number: int
    state: State = State.QUEUED
    route: str = ""
    part: tuple[int, int] = (1, 1)
    """Which of a request's choices it is, and how many there are."""
    question: str = ""
    problem: str = ""
    trace: Trace | None = None
    arrived: str = field(default_factory=lambda: time.strftime("%H:%M:%S"))


class History:
    def __init__(self) -> None:
        self.requests: list[Request] = []
        """Newest first."""
        self._open: dict[int, Request] = {}

    @property
    def open_count(self) -> int:
        return len(self._open)

    def add(self, activity: Activity) -> Request:
        request = self._open.pop(activity.number, None)
        if request is None:
            request = Request(activity.number, route=activity.route, part=activity.part)
            self.requests.insert(0, request)
        request.state, request.trace = activity.state, activity.trace or request.trace
        if activity.state is State.QUEUED:
            request.question = activity.text
        else:
            request.problem = activity.text
        if request.trace is not None and activity.event is not None:
            request.trace.add(activity.event)
        if activity.state.open:
            self._open[activity.number] = request
        else:
            if request.trace is not None:
                request.trace.pending = ()
            self.forget(KEPT)
        return request

    def forget(self, kept: int = 0) -> None:
        old = set([request for request in self.requests if not request.state.open][kept:])
        self.requests = [request for request in self.requests if request not in old]
