"""Where Draftlight keeps its files. `DRAFTLIGHT_HOME` replaces the platform's folders."""

import os
from pathlib import Path
from typing import Literal

from platformdirs import PlatformDirs


def folder(kind: Literal["data", "config", "cache", "log"]) -> Path:
    """The folder for one kind of file. It may not exist yet."""
    if home := os.environ.get("DRAFTLIGHT_HOME"):
        return Path(home).expanduser() / kind
    return Path(getattr(PlatformDirs("Draftlight", appauthor=False), f"user_{kind}_dir"))
