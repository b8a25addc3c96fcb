"""Drafters guess the next tokens cheaply."""
