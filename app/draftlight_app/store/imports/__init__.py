"""Reads the chats of other programs, and of our own export."""
