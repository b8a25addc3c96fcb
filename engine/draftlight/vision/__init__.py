"""Pictures, and what turns them into rows that stand among a prompt's tokens."""
