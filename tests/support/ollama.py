"""An Ollama store, in the layouts of its `manifest` package."""

import hashlib
import json
from pathlib import Path


def put_blob(data):
    """`data` is a path, a text, or a value for JSON."""
    data = (
        data.read_bytes() if isinstance(data, Path) else (data if isinstance(data, str) else json.dumps(data)).encode()
    )
    digest, blobs = hashlib.sha256(data).hexdigest(), Path.home() / ".ollama/models/blobs"
    blobs.mkdir(parents=True, exist_ok=True)
    (blobs / f"sha256-{digest}").write_bytes(data)
    return f"sha256:{digest}"


def manifest(**layers):
    kinds = {f"application/vnd.ollama.image.{kind}": data for kind, data in layers.items()}
    return {
        "schemaVersion": 2,
        "layers": [{"mediaType": kind, "digest": put_blob(data)} for kind, data in kinds.items()],
    }


def put_model(name, content, under="manifests/registry.ollama.ai/library"):
    path = Path.home() / ".ollama/models" / under / name / "latest"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return f"ollama:{name}"
