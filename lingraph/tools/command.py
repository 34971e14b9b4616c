"""The `lingraph` command."""

from __future__ import annotations

import argparse
import io
import runpy
import sys
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import dace
import numpy as np

from lingraph import tools
from lingraph.core.arguments import checked_sizes
from lingraph.core.errors import BuildError, DeviceError
from lingraph.core.files import write_atomically
from lingraph.core.values import INEXACT
from lingraph.runtime.load import load
from lingraph.standalone.export import export
from lingraph.tools.reports import SUFFIXES
from lingraph.tools.results import checked_destination
from lingraph.tools.sample_inputs import SAMPLES, example_arguments
from lingraph.tools.sweeps import CONTENDERS, SIZES
from lingraph.transforms.explain import explain
from lingraph.transforms.options import TARGETS
from lingraph.transforms.planner.drawing import Drawable
from lingraph.transforms.planner.machine import Gpu

Pairs = list[tuple[str, Any]]
GPU_RATES = "FLOPS32", "FLOPS64", "BANDWIDTH", "LAUNCH", "TRANSFER"


def _explain(graph: dace.SDFG, sizes: Pairs, target: str, output: str | None) -> None:
    """Shows a saved graph before and after its rewrites, and its plan with predicted times."""
    report = explain(graph, target, **dict(sizes))
    _show(report, report.plan, output)


def _plan(graph: dace.SDFG, sizes: Pairs, output: str | None, **workers: Any) -> None:
    """Finds the cheapest way to split a saved graph over workers. It needs no cluster."""
    strategy = tools.plan(graph, **workers, **dict(sizes))
    _show(strategy, strategy, output)


def _show(text: object, picture: Drawable, output: str | None) -> None:
    path = checked_destination(output, ".dot", ".svg") if output else None
    print(text)
    if path:
        write_atomically(path, picture.to_dot() if path.suffix.lower() == ".dot" else picture.to_svg())


def _profile(graph: dace.SDFG, sizes: Pairs, **settings: Any) -> None:
    """Runs a saved graph on sample inputs, and shows each node's measured and predicted time."""
    print(tools.profile(graph, **settings, **dict(sizes)))


def _tune(graph: dace.SDFG | None, sizes: Pairs, pin: Pairs, gpu: list[float] | None, **settings: Any) -> None:
    """Tunes the kernels of a saved graph. Without one, it measures the cost model and tunes the standard kernels."""
    print(tools.tune(graph, gpu=Gpu(*gpu) if gpu else None, pins=dict(pin), **settings, **dict(sizes)))


def _bench(output: str | None, **settings: Any) -> None:
    """Times operations over sizes, dtypes and implementations."""
    path = output and checked_destination(output, ".json", ".csv")
    print(results := tools.bench(**settings))
    if path:
        results.save(path)


def _report(results: list[str], output: str) -> None:
    """Draws or tabulates what `bench` saved. Two files are compared."""
    print(*tools.report(results, output), sep="\n")


def _export(program: str, inputs: str | None, sizes: Pairs, output: str, modules: list[str], **settings: Any) -> None:
    """Writes a saved graph or a Python function as C++ that builds without Python, with a C header."""
    file, _, function = program.rpartition(":") if ".py:" in program else (program, "", "")
    if file.endswith(".py") and not function:
        raise ValueError(f"name the function to export, as in {file}:FUNCTION")
    arguments: dict[str, Any] = dict(sizes)
    if inputs:
        if not zipfile.is_zipfile(io.BytesIO(Path(inputs).read_bytes())):
            raise ValueError(f"{inputs} is no .npz file; save the arguments by name with numpy.savez")
        arguments |= {name: x[()] for name, x in np.load(inputs).items()}
    if function:
        sys.path.insert(0, str(Path(file).parent))  # as when Python runs the file
        if (found := runpy.run_path(file).get(function)) is None:
            raise ValueError(f"{file} defines no {function}")
        settings["name"] = settings["name"] or function
    else:
        found = load(file, modules)
    if isinstance(found, dace.SDFG) and not inputs:
        arguments = example_arguments(found, checked_sizes(arguments, found))
    print(export(found, path=output, **settings, **arguments))


def _doctor() -> int:
    """Checks the compiler, BLAS, threads, the cache, the tuning profile and CUDA."""
    findings = tools.doctor()
    print(*(f"{x.topic:<14}{'PROBLEM: ' * x.is_fatal}{x.text}" for x in findings), sep="\n")
    return any(finding.is_fatal for finding in findings)


def _cache(clear: bool) -> None:
    """Shows how much the cache of builds holds."""
    print(tools.cache(clear))


def _pair(text: str) -> tuple[str, str]:
    name, sign, value = (part.strip() for part in text.partition("="))
    if not sign:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name, value


def _size(text: str) -> tuple[str, int]:
    name, value = _pair(text)
    if not value.isdecimal():
        raise argparse.ArgumentTypeError(f"the size {name} must be a whole number, not {value!r}")
    return name, int(value)


def _positive(text: str) -> float:
    try:
        if 0 < float(text) < np.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "lingraph", description="Explains, measures, tunes and exports dense linear algebra."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    pairs: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}

    def command(run: Callable[..., Any], budget: float = 0) -> Callable[..., Any]:
        own = commands.add_parser(run.__name__[1:], help=run.__doc__, description=run.__doc__)
        own.set_defaults(run=run)
        add = own.add_argument
        if budget:
            add("--budget", type=_positive, default=budget, help=f"seconds for each timing (default: {budget})")
        if run in (_explain, _plan, _profile, _tune):
            add("graph", nargs="?" if run is _tune else None, help="an .sdfg file, which is trusted as code")
            add("--sizes", **pairs, type=_size, metavar="NAME=N", help="values of its symbols")
            add("--trust", nargs="+", default=[], metavar="MODULE", help="further modules that it may import")
        if run in (_explain, _profile, _tune):
            add("--target", choices=TARGETS, default="cpu")
        if run in (_explain, _plan):
            add("-o", "--output", help="also draw it, as .svg or .dot")
        if run in (_tune, _bench):
            add("--dtypes", nargs="+", choices=tuple(map(str, INEXACT)), default=["float64"])
        return add

    command(_explain)
    add = command(_plan)
    add("--procs", type=int, required=True, metavar="P", help="how many workers")
    add("--flops", type=_positive, required=True, metavar="F", help="a worker's operations in a second, such as 5e10")
    add("--bandwidth", type=_positive, required=True, metavar="B", help="the bytes in a second of a worker's link")
    add("--memory", type=_positive, default=np.inf, metavar="M", help="a worker's bytes (default: no limit)")
    command(_profile, 0.5)
    add = command(_tune, 0.05)
    add("--pin", **pairs, type=_pair, metavar="SETTING=VALUE", help="settings that every winner must have")
    add(
        "--gpu",
        nargs=5,
        type=_positive,
        metavar=GPU_RATES,
        help="a GPU's operations and bytes a second, and seconds for a launch",
    )
    add = command(_bench, 0.05)
    add("operations", nargs="+", choices=SAMPLES, metavar="OPERATION", help=", ".join(SAMPLES))
    add("--sizes", nargs="+", type=int, default=SIZES, metavar="N")
    add("--m", nargs="+", type=int, default=[], help="rows, or right-hand sides (default: n, or 1 for solve)")
    add("--batch", type=int, default=1, help="how many matrices")
    add(
        "--implementations",
        nargs="+",
        choices=CONTENDERS,
        default=["auto", "numpy"],
        metavar="NAME",
        help=", ".join(CONTENDERS),
    )
    add("--rounds", type=int, default=2, help="how often all is timed; the best counts")
    add("-o", "--output", help="save the results, as .json or .csv")
    add = command(_report)
    add("results", nargs="+", help="one or two files that `bench` saved")
    add("-o", "--output", required=True, help=f"a file that ends in {', '.join(SUFFIXES)}")
    add = command(_export)
    add("program", help="an .sdfg file, or FILE.py:FUNCTION. Both are trusted as code")
    add("--inputs", help="an .npz file with the arguments of an example call, by name. A graph can do without")
    add("--sizes", **pairs, type=_size, metavar="NAME=N", help="values of a graph's symbols in that call")
    add("--trust", nargs="+", default=[], dest="modules", metavar="MODULE", help="modules that a graph may import")
    add("--name", help="of the C function and its files (default: that of the graph or function)")
    add("--threads", type=int, default=1, help="the most that it uses, if it is built with OpenMP")
    add("-o", "--output", required=True, help="the folder to write to")
    command(_doctor)
    command(_cache)("--clear", action="store_true", help="first remove all that is not in use")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the `lingraph` command, and gives its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # tables have × and µ
    options = vars(_parser().parse_args(arguments))
    run, trusted = options.pop("run"), options.pop("trust", ())
    try:
        if options.get("graph") is not None:
            options["graph"] = load(options["graph"], trusted)
        return int(run(**options) or 0)
    except (ValueError, TypeError, IndexError, OSError, ImportError, MemoryError, BuildError, DeviceError) as error:
        print(f"lingraph: {str(error) or type(error).__name__}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
