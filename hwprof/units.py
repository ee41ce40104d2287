"""Numbers as people read them."""


def milliseconds(value: float) -> str:
    """To three figures, or to the microsecond."""
    return f"{value:.{sum(value < step for step in (100, 10, 1))}f}"
