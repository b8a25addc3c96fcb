"""What a vision tower will take once a picture comes."""

KEPT_BYTES = 128 * 10**6
"""Of main memory, for the rows of the latest pictures."""
