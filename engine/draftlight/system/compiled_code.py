"""Where compiled kernels are kept, and proof that a file is still as it was written: damaged code crashes."""

import hashlib
import os
from pathlib import Path

from draftlight.system.files import replace_file
from draftlight.system.folders import folder


def kernel_folder() -> Path:
    return Path(os.environ.get("DRAFTLIGHT_KERNEL_CACHE") or folder("cache") / "kernels")


def seal(path: Path) -> None:
    replace_file(f"{path}.sha256", [hashlib.sha256(path.read_bytes()).digest()])


def is_intact(path: Path) -> bool:
    """False also if the file is absent or was never sealed."""
    try:
        return Path(f"{path}.sha256").read_bytes() == hashlib.sha256(path.read_bytes()).digest()
    except OSError:
        return False
