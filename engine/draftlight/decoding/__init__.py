"""The round: guess, check, commit; and how far to guess."""
