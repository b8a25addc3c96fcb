"""Speed, acceptance and confidence over a reply."""
