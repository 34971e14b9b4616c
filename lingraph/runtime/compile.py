"""`lingraph.compile`."""

import functools
import inspect
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import dace
import numpy as np
from dace.frontend.python.parser import DaceProgram

from lingraph.core.arguments import as_graph, check_choice, checked_sizes
from lingraph.core.dace_seams import parsed
from lingraph.core.guards.guard import Guard, exact
from lingraph.core.guards.search import Search
from lingraph.core.sizes import Size
from lingraph.runtime.cuda import device
from lingraph.runtime.generate import generated, job_for
from lingraph.runtime.gpu_program import GpuProgram
from lingraph.runtime.packing import packed, unpacked
from lingraph.runtime.program import Program
from lingraph.transforms.options import TARGETS, Options
from lingraph.transforms.sdfg.expand import lower, planned


def compile(  # noqa: A001
    sdfg: dace.SDFG | DaceProgram,
    target: str = "cpu",
    optimize: bool = True,
    on_failure: str = "raise",
    *,
    size_hints: Mapping[str, int] | None = None,
    check_assumptions: bool = False,
) -> Callable[..., Any]:
    """Compiles `sdfg`, an SDFG or a `dace.program`, into a function. The graph is left unchanged.

    The function takes arrays by name, writes outputs in place, and infers symbols from shapes.

    `target` is "cpu", "cuda" or "auto".
    `optimize=False` runs every node as written, with nothing merged or fused.
    `on_failure` is "raise", for a `numpy.linalg.LinAlgError` at a singular or indefinite matrix, or "nan".
    `size_hints` are typical values of symbols, by which rewrites are chosen.
    `check_assumptions` verifies what `lg.assume` was told, wherever a rewrite could rely on it.
    """
    check_choice("target", target, TARGETS)
    check_choice("on_failure", on_failure, ("raise", "nan"))
    options = Options(target, optimize, on_failure, check_assumptions, checked_sizes(size_hints or {}, sdfg))
    make = functools.partial(program_of, options=options)
    return PythonProgram(sdfg, make) if isinstance(sdfg, DaceProgram) else _that_pickles(make, as_graph(sdfg))


def _that_pickles(make: Callable[[dace.SDFG], Program], graph: dace.SDFG | bytes) -> Program:
    program = make(unpacked(graph) if isinstance(graph, bytes) else graph)
    program._recipe = _that_pickles, (make, graph if isinstance(graph, bytes) else packed(graph))
    return program


def source(
    sdfg: dace.SDFG | DaceProgram,
    target: str = "cpu",
    optimize: bool = True,
    *,
    size_hints: Mapping[str, int] | None = None,
) -> str:
    """The C++ that `compile` would build, followed by any CUDA kernels. It needs no compiler, toolkit or GPU.

    `sdfg`, `target`, `optimize` and `size_hints` are as for `compile`.
    """
    check_choice("target", target, TARGETS)
    lowered = lower(as_graph(sdfg), Options(target, optimize, hints=checked_sizes(size_hints or {}, sdfg)))
    return "\n".join(code.clean_code for code in generated(lowered))


def program_of(sdfg: dace.SDFG, options: Options, conditions: Sequence[Size] = ()) -> Program:
    """Builds a graph, and gives the callable program for its target. `conditions` are as for `Program`."""
    if options.target == "auto":  # the plan says where each node runs
        sdfg, options = (
            planned(sdfg, options) if options.optimize else sdfg,
            options.for_emitted().replace(target="cpu"),
        )
    job = job_for(sdfg, options)
    return (GpuProgram if job.uses_gpu else Program)(job, conditions)


class Specialisation(NamedTuple):
    """A `dace.program` compiled for one set of argument types."""

    program: Program
    #: The global arrays that the function reads.
    closure: dict[str, Any]
    #: The arguments that the graph doesn't take.
    ignored: set[str]
    guard: Guard | None


class PythonProgram:
    """A `@dace.program`, compiled for each kind of unannotated argument, and again when a global changes."""

    def __init__(self, function: DaceProgram, make: Callable[[dace.SDFG], Program]) -> None:
        self._function, self._make = function, make
        self._name, self._defaults = function.name, function.default_args
        parameters = function.signature.parameters
        self._names = [name for name in parameters if name in function.argnames or name in function.constant_args]
        self._constant = set(function.constant_args)
        self._open = [
            n for n in self._names if n in self._constant or parameters[n].annotation is inspect.Parameter.empty
        ]
        self._compiled: dict[tuple, Specialisation] = {} if self._open else {(): self._compile({})}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) > len(self._names):
            raise TypeError(f"{self._name} takes {', '.join(self._names)}, but got {len(args)} arguments")
        given = dict(self._defaults, **dict(**dict(zip(self._names, args, strict=False)), **kwargs))
        if missing := [name for name in self._open if name not in given]:
            raise TypeError(f"missing argument {', '.join(missing)}")
        key = tuple(exact(given[n]) if n in self._constant else _kind(given[n]) for n in self._open)
        program, closure, ignored, _ = self._current(key, given)
        return program(**{name: value for name, value in given.items() if name not in ignored}, **closure)

    def __getstate__(self) -> dict[str, Any]:
        """Pickles the graph, with the globals as they are now: DaCe can't parse a function without its source file."""
        if self._open:
            raise TypeError(f"{self._name} can't be pickled until it has a fixed type for {', '.join(self._open)}")
        frozen = self._current((), {})._replace(guard=None)
        return vars(self) | {"_function": None, "_compiled": {(): frozen}}

    def _current(self, key: tuple, given: dict[str, Any]) -> Specialisation:
        if key not in self._compiled or ((guard := self._compiled[key].guard) and not guard.holds()):
            self._compiled[key] = self._compile(given)
        return self._compiled[key]

    def _compile(self, given: dict[str, Any]) -> Specialisation:
        function = self._function
        examples = {n: given[n] if n in self._constant else _example(given[n]) for n in self._names if n in given}
        sdfg, closure = parsed(function, examples)
        source = function.f if function.methodobj is None else types.MethodType(function.f, function.methodobj)
        search = Search(source, {name: given[name] for name in self._constant}, contents=False)
        ignored = set(self._names) - sdfg.arrays.keys() - sdfg.symbols.keys()
        program = self._make(sdfg) if self._open else _that_pickles(self._make, sdfg)
        return Specialisation(program, closure, ignored, Guard(watch for watch, _ in search.watches.values()))


def _kind(value: Any) -> object:
    if not _is_array(value):
        return type(value)
    array = device.as_array(value)
    return array.dtype, array.shape


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or device.is_gpu_array(value)


def _example(value: Any) -> Any:
    """The argument to parse a program with. An array becomes C-ordered, so that the graph suits every layout."""
    if not _is_array(value):
        return value
    array = device.as_array(value)
    return np.zeros(array.shape, array.dtype.newbyteorder("="))[()]
