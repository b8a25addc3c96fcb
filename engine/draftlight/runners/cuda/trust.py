"""Names all that a pass of the checks at load holds for, so that later loads can skip them."""

import hashlib
from functools import cache
from pathlib import Path

from draftlight.checkpoint.description import Model
from draftlight.runners.cuda import long_check, setup
from draftlight.runners.cuda.passes import Passes
from draftlight.runners.cuda.selfcheck import Kernels
from draftlight.runners.protocol import MemoryPlan, RunnerOptions


def key(model: Model, passes: Passes, offers: list[Kernels], plan: MemoryPlan, options: RunnerOptions) -> str | None:
    """None if there is no file or no kernel to vouch for. The history itself is tied to the driver and the release."""
    if not (model.fingerprint and offers):
        return None
    kernels = [(one.name, one.overlap) for one in offers]
    sizes = plan.high_precision, plan.embedding_on_gpu, passes.chunk, long_check.length(passes), passes.cache.rings
    role = options.drafting, options.head_rows > 0, options.sees, options.picture_rows
    facts = (model.fingerprint, setup.device_name(passes.weights.device), kernels, sizes, role, _source())
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


@cache
def _source() -> str:
    """A checkout changes more often than its version number."""
    files = sorted(path for path in Path(__file__).parent.rglob("*") if path.suffix in (".py", ".cu"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()
