"""Markdown as it streams. Only `writer` and `view` use Qt."""
