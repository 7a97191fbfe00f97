"""Numbers as people read them."""


def figure(value: float) -> str:
    """About three digits, and never an exponent."""
    return f"{value:,.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f}"


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{figure(seconds)} s"
    return f"{figure(1e3 * seconds)} ms" if seconds >= 1e-3 else f"{figure(1e6 * seconds)} µs"


def giga(value: float) -> str:
    return figure(value / 1e9)


def counted(count: int, one: str, several: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else several or one + 's'}"
