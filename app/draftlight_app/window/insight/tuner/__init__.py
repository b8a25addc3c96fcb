"""The search for the fastest draft settings."""
