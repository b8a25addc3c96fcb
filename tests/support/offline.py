"""Fixtures for the tests that open or fetch models."""

import pytest

from support.hub import hub  # noqa: F401


@pytest.fixture(scope="session")
def tiny_gguf(tmp_path_factory):
    from support.tiny_gguf import save_gguf

    return save_gguf(tmp_path_factory.mktemp("gguf") / "tiny-Q8_0.gguf")[0]


@pytest.fixture(autouse=True)
def isolated(request):
    """No test here may reach the real hub or the user's models, unless it is marked as needing a real model."""
    if not request.node.get_closest_marker("real"):
        request.getfixturevalue("hub")
