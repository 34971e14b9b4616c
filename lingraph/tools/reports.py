"""`lingraph.tools.report`: benchmark results as pictures, a page, or tables."""

from __future__ import annotations

import base64
import html
import io
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from lingraph.core.files import write_atomically
from lingraph.core.text import duration
from lingraph.tools import plots
from lingraph.tools.results import Results, checked_destination

SUFFIXES = ".html", ".pdf", ".png", ".md", ".tex"
PAGE_START = """<!doctype html><meta charset=utf-8><title>lingraph benchmarks</title>
<style>
body { font-family: sans-serif; max-width: 70em; margin: 2em auto }
img { max-width: 100% }
td, th { text-align: right; padding: .1em .8em }
</style>
<h1>lingraph benchmarks</h1>"""
LATEX = {letter: "\\" + letter for letter in "&%$#_{}"} | {"[": "{[}", "]": "{]}", "-": "-{}"}
LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "×": r"$\times$", "µ": r"$\mu$"}


class Table(NamedTuple):
    """One table of a report, as text."""

    #: Says what was held constant.
    caption: str
    rows: list[list[str]]


def report(
    runs: Results | str | os.PathLike[str] | Sequence[Results | str | os.PathLike[str]], path: str | os.PathLike[str]
) -> list[Path]:
    """Writes a report on `runs` to `path`, in the format that its suffix names. Gives the files that it wrote.

    `runs` is one run of `bench`, or two to compare, each as `Results` or as a saved file. With .png, each figure has a
    file, named after `path`.
    """
    path = checked_destination(path, *SUFFIXES)
    given = [runs] if isinstance(runs, Results | str | os.PathLike) else runs
    loaded = [run if isinstance(run, Results) else Results.load(run) for run in given]
    if len(loaded) not in (1, 2) or not all(run.rows for run in loaded):
        raise ValueError("a report takes one or two runs, each with some results")
    suffix = path.suffix.lower()
    if suffix in (".md", ".tex"):
        write_atomically(path, "\n".join(map(_as_markdown if suffix == ".md" else _as_latex, tables(loaded))))
        return [path]
    figures = list(plots.figures(loaded))
    if suffix == ".png":
        files = [path.with_stem(f"{path.stem}-{re.sub(r'[^A-Za-z0-9_-]', '_', name)}") for name, _ in figures]
        for file, (_, figure) in zip(files, figures, strict=True):
            figure.savefig(file, dpi=100)
        return files
    if suffix == ".pdf":
        from matplotlib.backends.backend_pdf import PdfPages  # noqa: PLC0415 - optional

        with PdfPages(path) as pages:
            for _, figure in figures:
                pages.savefig(figure)
        return [path]
    parts = [PAGE_START]
    for name, figure in figures:
        figure.savefig(picture := io.BytesIO(), format="png", dpi=100)
        source = "data:image/png;base64," + base64.b64encode(picture.getvalue()).decode()
        parts.append(f'<p><img alt="{html.escape(name)}" src="{source}">')
    write_atomically(path, "\n".join([*parts, *map(_as_html, tables(loaded))]))
    return [path]


def tables(runs: Sequence[Results]) -> Iterator[Table]:
    """The tables of a report on the runs."""
    for run in runs:
        for title, rows in plots.grouped(run.rows, plots.title_of).items():
            names = list(dict.fromkeys(row.implementation for row in rows))
            lines = [["m", "n", *names]]
            for sizes, line in plots.grouped(rows, lambda x: (x.m, x.n)).items():
                times = {x.implementation: duration(x.seconds) for x in line}
                lines.append([*map(str, sizes), *(times.get(name, "") for name in names)])
            yield Table(f"The time of a call. Held constant: {title}; {run.machine.name}. From: {run.command}", lines)
    if len(runs) == 2:
        lines = []
        for a, b in plots.common_cases(*runs):
            figures = duration(a.seconds), duration(b.seconds), f"{a.seconds / b.seconds:.2f}"
            lines.append([plots.title_of(a), a.implementation, str(a.m), str(a.n), *figures])
        caption = f"Run 1: {runs[0].machine.name}. Run 2: {runs[1].machine.name}. Held constant: all else in a row."
        yield Table(caption, [["case", "implementation", "m", "n", "run 1", "run 2", "speed-up"], *lines])


def _as_markdown(table: Table) -> str:
    def plain(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&#$~]", r"\\\g<0>", " ".join(text.split()))

    head, *body = (f"| {' | '.join(map(plain, row))} |" for row in table.rows)
    return "\n".join([plain(table.caption), "", head, "|--:" * len(table.rows[0]) + "|", *body, ""])


def _as_latex(table: Table) -> str:
    def plain(text: str) -> str:
        return "".join(LATEX.get(letter, letter) for letter in " ".join(text.split()))

    head, *body = (" & ".join(map(plain, row)) + r" \\" for row in table.rows)
    start = (
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{plain(table.caption)}}}",
        rf"\begin{{tabular}}{{{'r' * len(table.rows[0])}}}",
    )
    return "\n".join([*start, head, r"\hline", *body, r"\end{tabular}", r"\end{table}", ""])


def _as_html(table: Table) -> str:
    rows = (
        "<tr>" + "".join(f"<t{'d' if i else 'h'}>{html.escape(cell)}" for cell in row)
        for i, row in enumerate(table.rows)
    )
    return f"<p>{html.escape(table.caption)}<table>{''.join(rows)}</table>"
