"""Where the server listens, and whom it answers."""

import ipaddress
import re
from dataclasses import dataclass

from draftlight import DraftlightError

DEFAULT_PORT = 8642
MAX_TEXT, MAX_BODY = 8 * 2**20, 128 * 2**20
"""Bytes of a request without its pictures, and with them."""
MAX_QUEUED_BYTES = 2**30
MAX_QUEUE = 128
MAX_CHOICES = 1024
MAX_TOOLS = 4096
"""In one request, over all its prompts."""


@dataclass(frozen=True, kw_only=True)
class Config:
    host: str = "127.0.0.1"
    port: int = DEFAULT_PORT
    """0 takes any free one."""
    api_key: str | None = None
    hosts: tuple[str, ...] = ()
    """Further names by which clients reach this machine."""
    origins: tuple[str, ...] = ()
    """Web pages and editor panels that may call the server."""
    max_queue: int = MAX_QUEUE
    """Requests that are running or waiting."""

    def __post_init__(self) -> None:
        if self.api_key is not None and not re.fullmatch("[!-~]+", self.api_key):
            raise DraftlightError("The API key must be one or more ASCII characters, without spaces.")
        if not self.address.is_loopback and not self.api_key:
            raise DraftlightError(
                f"Other machines could reach {self.host}, so it needs an API key. "
                "Give --api-key, or set DRAFTLIGHT_API_KEY."
            )
        for origin in self.origins:
            if not re.fullmatch(r"[a-zA-Z][\w+.-]*://[^/\s*]+", origin):
                raise DraftlightError(f"An origin is written like http://localhost:3000, with no path, not {origin!r}.")
        for name in self.hosts:
            if not re.fullmatch(r"[\w.-]+", name):
                raise DraftlightError(f"A host is a name like desk.local, with no scheme or port, not {name!r}.")

    @property
    def address(self) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
        try:
            return ipaddress.ip_address("127.0.0.1" if self.host == "localhost" else self.host.strip("[]"))
        except ValueError:
            raise DraftlightError(f"The host must be an IP address or localhost, not {self.host!r}.") from None
