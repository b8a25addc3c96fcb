"""One reply, written again under other draft settings."""
