"""Figures and tables as plain text."""

from collections.abc import Sequence


def duration(seconds: float) -> str:
    """A time as text, with three digits and a fitting unit."""
    scale, unit = next(((s, u) for s, u in ((1, "s"), (1e-3, "ms"), (1e-6, "µs")) if seconds >= s), (1e-9, "ns"))
    return f"{float(f'{seconds / scale:.3g}'):g} {unit}"


def aligned(rows: Sequence[Sequence[str]], texts: int) -> list[str]:
    """The rows as lines of a table. The first `texts` columns are flush left, and the others flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join((str.ljust if i < texts else str.rjust)(cell, widths[i]) for i, cell in enumerate(row)).rstrip()
        for row in rows
    ]
