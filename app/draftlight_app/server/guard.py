"""Who may use the server.

A web page can send requests to any local port. Its Origin gives it away, and if it points its own name at this machine
to pass as the same origin (DNS rebinding), its Host does.
"""

import hmac
import ipaddress
import re
import socket
from collections.abc import Mapping

from draftlight_app.server.config import Config
from draftlight_app.server.errors import ApiError

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+?)\.?)(?::\d+)?")


def check_source(config: Config, headers: Mapping[str, str]) -> None:
    host, origin = headers.get("host", "").lower(), headers.get("origin")
    if not _is_own(config, host):
        message = f"The Host {host[:100]!r} is foreign. To allow it, run `draftlight serve --allow-host NAME`."
        raise ApiError(403, message, code="foreign_host")
    if origin is not None and origin.lower() not in (f"http://{host}", *map(str.lower, config.origins)):
        message = f"The Origin {origin[:100]!r} is foreign. To allow it, run `draftlight serve --allow-origin ORIGIN`."
        raise ApiError(403, message, code="foreign_origin")


def check_key(config: Config, headers: Mapping[str, str]) -> None:
    scheme, _, bearer = headers.get("authorization", "").partition(" ")
    keys = (bearer if scheme.lower() == "bearer" else "", headers.get("x-api-key", ""))
    if config.api_key and not any(hmac.compare_digest(key.strip().encode(), config.api_key.encode()) for key in keys):
        message = "The API key is missing or wrong. Send it as `Authorization: Bearer KEY` or `x-api-key: KEY`."
        raise ApiError(401, message, code="invalid_api_key", headers={"WWW-Authenticate": "Bearer"})


def _is_own(config: Config, host: str) -> bool:
    if (match := _HOST.fullmatch(host)) is None:
        return False
    name, public = match[1] or match[2], not config.address.is_loopback
    try:
        return ipaddress.ip_address(name).is_loopback or public or name in config.hosts
    except ValueError:
        machine = socket.gethostname().lower()
        return name in ("localhost", *map(str.lower, config.hosts), *((machine, f"{machine}.local") if public else ()))
