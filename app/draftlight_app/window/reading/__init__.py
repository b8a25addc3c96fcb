"""Draws a reply with its marks, as Markdown or token by token."""
