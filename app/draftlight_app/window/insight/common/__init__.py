"""What several insight pages share."""
