"""The catalogue, as its file has it."""

import json
from functools import cache
from importlib.resources import files
from typing import Any


@cache
def stored_catalogue() -> dict[str, Any]:
    return dict(json.loads((files("draftlight_resources") / "catalogue.json").read_bytes()))


def catalogue_mmprojs(repo: str) -> dict[str, int]:
    """The name and size of the mmproj file that the catalogue knows in a repository, if any."""
    return dict(stored_catalogue()["mmproj"].get(repo, {}))
