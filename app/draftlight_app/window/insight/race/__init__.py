"""One prompt and seed under two settings."""
