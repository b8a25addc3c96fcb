"""Tool calls: how a model writes them, and reading them out of a reply."""
