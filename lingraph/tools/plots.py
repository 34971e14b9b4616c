"""Figures of benchmark results."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from lingraph.tools.results import Measurement, Results

Key = TypeVar("Key", bound=Hashable)
MARKERS = "osD^v<>P"
#: The style of a line that marks a limit.
LIMIT = {"color": "black", "linewidth": 1}


def grouped(rows: Iterable[Measurement], key: Callable[[Measurement], Key]) -> dict[Key, list[Measurement]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


def title_of(row: Measurement) -> str:
    """What is held constant within one figure or table."""
    return f"{row.operation}, {row.dtype}, " + ("one matrix" if row.batch == 1 else f"a batch of {row.batch:,}")


def figures(runs: Sequence[Results]) -> Iterator[tuple[str, Any]]:
    """The figures of a report on the runs, each with a name for its file."""
    for number, run in enumerate(runs, 1):
        prefix = f"run{number}-" * (len(runs) > 1)
        for rows in grouped(run.rows, title_of).values():
            name = f"{prefix}{rows[0].operation}-{rows[0].dtype}" + f"-batch{rows[0].batch}" * (rows[0].batch > 1)
            yield name, _rates(rows, run)
            if is_grid(rows):
                yield f"{name}-surface", _surface(rows, run)
        if any(row.flops for row in run.rows):
            yield f"{prefix}roofline", _roofline(run)
        if any(row.predicted for row in run.rows):
            yield f"{prefix}model", _model(run)
    if len(runs) == 2:
        yield "comparison", _comparison(*runs)


def is_grid(rows: Sequence[Measurement]) -> bool:
    """Whether the rows vary both n and, for some n, m."""
    return len({x.n for x in rows}) > 1 and len({(x.m, x.n) for x in rows}) > len({x.n for x in rows})


def efficiency(row: Measurement, run: Results) -> float:
    """The fraction reached of the nearer limit, operations or bandwidth. It is at most 1, which caches could exceed."""
    cpu = run.machine.cpu
    return min(max(row.flops / cpu.flops(np.dtype(row.dtype)), row.bytes / cpu.bandwidth) / row.seconds, 1)


def _figure(title: str, width: float, height: float = 4.2) -> Any:
    try:
        from matplotlib.figure import Figure  # noqa: PLC0415 - optional
    except ImportError:
        raise ImportError("figures need matplotlib: pip install '.[plots]' in a clone of lingraph") from None
    figure = Figure((width, height), layout="constrained")
    figure.suptitle(title, fontsize=10, parse_math=False)
    return figure


def _finish(axes: Any, x: str, y: str, sizes: Iterable[int] = ()) -> None:
    axes.set(xlabel=x, ylabel=y, xscale="log")
    axes.grid(alpha=0.3)
    if ticks := sorted(set(sizes)):
        ticks = ticks[:: (len(ticks) + 8) // 9]
        axes.set_xticks(ticks, map(str, ticks))
        axes.set_xticks([], minor=True)


def _with_legend(figure: Any, axes: Any) -> Any:
    for text in figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", fontsize=8).get_texts():
        text.set_parse_math(False)
    return figure


def _lines(axes: Any, lines: dict[str, list[Measurement]], value: Callable[[Measurement], float]) -> None:
    for number, (name, line) in enumerate(lines.items()):
        line.sort(key=lambda x: x.n)
        axes.plot([x.n for x in line], [*map(value, line)], marker=MARKERS[number % 8], markersize=4, label=name)


def _rates(rows: Sequence[Measurement], run: Results) -> Any:
    cpu, has_arithmetic = run.machine.cpu, any(row.flops for row in rows)
    panels: list[tuple[str, Callable[[Measurement], float], float]] = [
        ("GFLOP/s", lambda x: x.flops / x.seconds / 1e9, cpu.flops(np.dtype(rows[0].dtype)) / 1e9),
        ("GB/s", lambda x: x.bytes / x.seconds / 1e9, cpu.bandwidth / 1e9),
        ("efficiency", lambda x: efficiency(x, run), 1.0),
    ][0 if has_arithmetic else 1 :]
    figure = _figure(f"{title_of(rows[0])}\n{run.machine.name}", 3.6 * len(panels) + 1.6, 3.6)
    # For a grid of sizes, plot only the largest m. The surface plot shows the rest.
    fixed = max(x.m for x in rows) if is_grid(rows) else None
    lines = grouped((x for x in rows if fixed in (None, x.m)), lambda x: x.implementation)
    for axes, (unit, rate, peak) in zip(figure.subplots(1, len(panels)), panels, strict=True):
        _lines(axes, lines, rate)
        axes.axhline(peak, linestyle="--", **LIMIT, label="the machine's peak")
        axes.set_ylim(0, 1.05 if unit == "efficiency" else None)
        _finish(axes, "n" + f", with m = {fixed}" * bool(fixed), unit, (x.n for x in rows))
    return _with_legend(figure, axes)


def _surface(rows: Sequence[Measurement], run: Results) -> Any:
    sheets, has_arithmetic = grouped(rows, lambda x: x.implementation), any(x.flops for x in rows)
    figure = _figure(f"{title_of(rows[0])}\n{run.machine.name}", 4.8 * len(sheets), 4.6)
    rates = {(x.implementation, x.m, x.n): (x.flops if has_arithmetic else x.bytes) / x.seconds / 1e9 for x in rows}
    ms, ns, top = sorted({x.m for x in rows}), sorted({x.n for x in rows}), max(rates.values())
    grid = np.meshgrid(np.log2(ms), np.log2(ns))
    for number, name in enumerate(sheets, 1):
        axes = figure.add_subplot(1, len(sheets), number, projection="3d")
        z = np.array([[rates.get((name, m, n), np.nan) for m in ms] for n in ns])
        axes.plot_surface(*grid, z, cmap="viridis", vmin=0, vmax=top, edgecolor="white", linewidth=0.3)
        axes.set_xticks(np.log2(ms), map(str, ms))
        axes.set_yticks(np.log2(ns), map(str, ns))
        axes.set(xlabel="m", ylabel="n", zlabel="GFLOP/s" if has_arithmetic else "GB/s", zlim=(0, top))
        axes.set_title(name, fontsize=10, parse_math=False)
        axes.view_init(22, -130)
        axes.set_box_aspect(None, zoom=0.85)
    return figure


def _scatter(axes: Any, rows: Iterable[Measurement], point: Callable[[Measurement], tuple[float, float]]) -> None:
    """Plots a point for each row, with a colour for each operation, and hollow for NumPy."""
    for number, (name, group) in enumerate(grouped(rows, lambda x: x.operation).items()):
        for is_numpy, part in grouped(group, lambda x: x.implementation == "numpy").items():
            style = f"C{number % 10}{MARKERS[number % 8]}"  # a marker without a line
            fill, label = ("none", f"{name}, numpy") if is_numpy else ("full", name)
            axes.plot(*zip(*map(point, part), strict=True), style, markersize=4, fillstyle=fill, label=label)
    axes.set_yscale("log")


def _roofline(run: Results) -> Any:
    figure, cpu, rows = _figure(f"Roofline\n{run.machine.name}", 7.5), run.machine.cpu, [x for x in run.rows if x.flops]
    _scatter(axes := figure.subplots(), rows, lambda x: (x.flops / x.bytes, x.flops / x.seconds / 1e9))
    intensities = [x.flops / x.bytes for x in rows]
    for precision, style in (("float64", "--"), ("float32", ":")):
        if any(np.finfo(x.dtype).dtype == precision for x in rows):
            peak = cpu.flops(np.dtype(precision))
            ridge = peak / cpu.bandwidth
            xs = np.array([min(*intensities, ridge) / 2, ridge, 2 * max(*intensities, ridge)])
            axes.plot(xs, np.minimum(xs * cpu.bandwidth, peak) / 1e9, style, **LIMIT, label=f"the roof in {precision}")
    _finish(axes, "operations for each byte", "GFLOP/s")
    return _with_legend(figure, axes)


def _model(run: Results) -> Any:
    rows = [x for x in run.rows if x.predicted]
    close = np.mean([0.5 <= x.predicted / x.seconds <= 2 for x in rows])
    figure = _figure(
        f"The cost model: {close:.0%} of {len(rows)} predictions are within 2×\n{run.machine.name}", 7.5, 5
    )
    _scatter(axes := figure.subplots(), rows, lambda x: (x.seconds, x.predicted))
    ends = np.array([min(x.seconds for x in rows), max(x.seconds for x in rows)])
    axes.fill_between(ends, ends / 2, ends * 2, color="black", alpha=0.1, linewidth=0, label="within 2×")
    _finish(axes, "measured seconds", "predicted seconds")
    return _with_legend(figure, axes)


def common_cases(first: Results, second: Results) -> list[tuple[Measurement, Measurement]]:
    """The pairs of measurements of the same case in two runs."""
    theirs = {row[:6]: row for row in second.rows}
    if not (pairs := [(row, theirs[row[:6]]) for row in first.rows if row[:6] in theirs]):
        raise ValueError("the two runs have no case in common, so there is nothing to compare")
    return pairs


def _comparison(first: Results, second: Results) -> Any:
    figure = _figure(f"Run 1: {first.machine.name}\nRun 2: {second.machine.name}", 8.5)
    axes, speedups = figure.subplots(), {a: a.seconds / b.seconds for a, b in common_cases(first, second)}
    has_grid = any(map(is_grid, grouped(speedups, title_of).values()))
    lines = grouped(speedups, lambda x: f"{title_of(x)}, {x.implementation}" + f", m = {x.m}" * has_grid)
    _lines(axes, lines, speedups.__getitem__)
    axes.axhline(1, linestyle="--", **LIMIT)
    axes.set_ylim(0)
    _finish(axes, "n", "speed of run 2 over run 1", (x.n for x in speedups))
    return _with_legend(figure, axes)
