"""The text of a file that is attached to a message."""
