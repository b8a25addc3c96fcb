"""What the hub's refusals mean, and how long it asks a client to wait. Both follow huggingface_hub."""

import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime

import httpx2

BUSY = (408, 429, 500, 502, 503, 504)
_SPENT_LIMIT = re.compile(r'"\w+"\s*;\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d{1,9})')


def asked_wait(response: httpx2.Response) -> float | None:
    """In seconds. Every answer of the hub has a RateLimit header, which counts only when no request remains."""
    if response.status_code == 429 and (limit := _SPENT_LIMIT.search(response.headers.get("RateLimit", ""))):
        return int(limit[1]) + 1  # It is rounded down.
    after = response.headers.get("Retry-After", "").strip()
    if after.isdecimal():
        return int(after[:12])
    with suppress(ValueError, OverflowError):
        # Against the server's own clock, since ours may be off.
        sent = response.headers.get("Date")
        now = parsedate_to_datetime(sent).timestamp() if sent else time.time()
        return max(0.0, parsedate_to_datetime(after).timestamp() - now)
    return None


def duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:,.0f} minutes"


def is_from_file_host(response: httpx2.Response) -> bool:
    """The hub checks access, and then sends a download on to another server, under a link that expires."""
    return bool(response.history) and "X-Error-Code" not in response.headers


def status(response: httpx2.Response) -> str:
    """With the server's own explanation, if it gives one."""
    told = response.headers.get("X-Error-Message", "")[:300].rstrip(". ")
    return f"{response.status_code} {response.reason_phrase}{f' ({told})' if told else ''}"
