"""OpenAI's and Anthropic's APIs over the worker. No Qt; Starlette is imported when a server starts.

Each API has a folder, which reads its requests into an `Ask` and writes its replies as an `Answer`.
"""

from draftlight_app.server.activity import Activity, State, summary
from draftlight_app.server.config import DEFAULT_PORT, MAX_QUEUE, Config
from draftlight_app.server.running import Server

__all__ = ["DEFAULT_PORT", "MAX_QUEUE", "Activity", "Config", "Server", "State", "summary"]
