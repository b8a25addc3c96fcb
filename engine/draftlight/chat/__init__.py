"""Messages to token ids, and token ids to thought and answer."""
