"""Amounts of memory and disk, as people read them."""


def format_size(size: float) -> str:
    """In decimal units, as the hub and disk makers count."""
    if size >= 999.5e6:
        return f"{size / 1e9:,.1f} GB"
    return f"{size / 1e6:.0f} MB" if size >= 999.5e3 else f"{size / 1e3:.0f} kB"
