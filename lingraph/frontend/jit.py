"""`lingraph.jit`."""

from __future__ import annotations

import functools
import inspect
import operator
import types
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import dace
import numpy as np

from lingraph.core.arguments import check_choice
from lingraph.core.guards.guard import Guard, exact
from lingraph.core.layout import Layout
from lingraph.core.structure import origins
from lingraph.core.values import BOOL, NUMBERS, ArrayType, Function, Value, close_over
from lingraph.frontend import scope
from lingraph.frontend.effects import trace_function
from lingraph.frontend.lazy import stand_in
from lingraph.frontend.tracer import Tracer, as_tracer
from lingraph.frontend.trees import Tree, as_argument, flatten, tree_map
from lingraph.runtime.compile import program_of
from lingraph.runtime.cuda import device
from lingraph.runtime.packing import reduction
from lingraph.runtime.parameters import require_dense
from lingraph.runtime.program import Program
from lingraph.transforms.algebra.context import Settings
from lingraph.transforms.emit import Argument, emit
from lingraph.transforms.expand import TARGETS
from lingraph.transforms.explain import Report, report
from lingraph.transforms.improve import improve
from lingraph.transforms.planner.options import Goal
from lingraph.transforms.planner.plan import applied, plan
from lingraph.transforms.promises import verified
from lingraph.transforms.simplify import as_written


def jit(
    fun: Callable[..., Any] | None = None,
    *,
    target: str | None = None,
    optimize: bool = True,
    on_failure: str = "raise",
    static_argnums: int | Iterable[int] = (),
    check_assumptions: bool = False,
) -> Any:
    """Compiles a NumPy function, once for each set of shapes and dtypes that it is called with.

    Without a `target`, it runs on the GPU if an argument is there.
    The arguments at `static_argnums` are not traced: each value of them is compiled anew.
    `check_assumptions` verifies at each call what `lg.assume` promised.
    """
    check_choice("target", target, (None, *TARGETS))
    check_choice("on_failure", on_failure, ("raise", "nan"))
    static = frozenset([static_argnums] if isinstance(static_argnums, int) else static_argnums)
    decorate = functools.partial(
        Jitted, options=Options(target, optimize, on_failure, check_assumptions), static=static
    )
    return decorate if fun is None else decorate(fun)


class Options(NamedTuple):
    target: str | None
    optimize: bool
    on_failure: str
    check_assumptions: bool


class Leaf(NamedTuple):
    """What the compiled code assumes of one array or number."""

    type: ArrayType
    #: "C" or "F" for an array, "number" for one passed by value, and "weak" for a Python number.
    form: str
    on_gpu: bool = False


class Call(NamedTuple):
    key: tuple[Any, ...]
    leaves: list[Any]
    kinds: tuple[Leaf, ...]
    #: The arguments that aren't traced, by position or name.
    static: dict[int | str, Any]
    target: str
    #: Gives the function's arguments, from stand-ins for the leaves.
    arguments: Callable[[Sequence[Any]], tuple[list[Any], dict[str, Any]]]


class Traced(NamedTuple):
    """A function as it is written."""

    function: Function
    #: The arrays from outside it, which are its last parameters.
    constants: tuple[np.ndarray, ...]
    #: The structure of its result.
    tree: Tree

    @property
    def key(self) -> Hashable:
        """Equal for traces that one program serves, whatever their constants hold."""
        return self.function.key, self.tree, *origins(self.function)

    def with_contents(self) -> Hashable:
        return self.function.key, self.tree, *(constant.tobytes() for constant in self.constants)


class Compiled(NamedTuple):
    program: Program
    constants: tuple[np.ndarray, ...]
    #: Turns the program's results into the function's.
    finish: Callable[[Sequence[np.ndarray]], Any]

    def __call__(self, leaves: Sequence[Any]) -> Any:
        return self.finish(self.program(*leaves, *self.constants) or ())


class Cached(NamedTuple):
    #: What was made of the trace.
    made: Any
    traced: Traced
    guard: Guard


class Jitted:
    def __init__(self, function: Callable[..., Any], options: Options, static: frozenset[int]) -> None:
        if not callable(function):
            raise TypeError(f"jit takes a function, not {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self._function, self._options, self._static = function, options, static
        self._cache: dict[Hashable, Cached] = {}
        #: The guard and program of the last call that had nothing but arrays and numbers, by position.
        self._last: tuple[Any, ...] | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if scope.innermost():
            return self._function(*args, **kwargs)
        if self._last and not kwargs:
            holds, replay, constants, finish = self._last
            if holds() and (results := replay(args + constants, kwargs)) is not None:
                return finish(results)
        call = self._describe(args, kwargs)
        compiled, _, guard = self._current(call.key, call, functools.partial(self._compile, call))
        if (
            not kwargs
            and not self._static
            and len(args) == len(call.leaves)
            and all(map(operator.is_, args, call.leaves))
        ):
            self._last = guard.holds, compiled.program.replay, compiled.constants, compiled.finish
        return compiled(call.leaves)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        return reduction(self, Jitted, self._function, self._options, self._static)

    def _alike(self, function: Callable[..., Any], static: Iterable[int] | None = None) -> Jitted:
        """Another function, with the same options."""
        fixed = self._static if static is None else frozenset(static)
        return Jitted(function, self._options, fixed)

    def _current(self, key: Hashable, call: Call, make: Callable[[Traced, Any], Any]) -> Cached:
        """What `make` gave for this key, unless its guard fails. It gets the old one too, if the graph is the same."""
        known = self._cache.get(key)
        if known is None or not known.guard.holds():
            traced, guard = self._graph(call)
            old = known.made if known and known.traced.key == traced.key else None
            known = self._cache[key] = Cached(make(traced, old), traced, guard)
        return known

    def _frozen(self, /, *args: Any) -> Callable[..., Any]:
        """For arguments just like these, and with the values that the function sees around it now."""
        traced, _ = self._graph(call := self._describe(args, {}))
        compiled = functools.cache(lambda: self._compile(call, traced, None))
        return lambda *args: compiled()(flatten(args)[0])

    def _compile(self, call: Call, traced: Traced, old: Compiled | None) -> Compiled:
        on_failure, finish = self._options.on_failure, _finisher(traced.tree, traced.function.results)
        program = old.program if old else program_of(self._emitted(traced, call), on_failure, None, call.target)
        if call.target != "cuda":
            return Compiled(program, traced.constants, finish)
        uploaded = tuple(map(device.cupy().asarray, traced.constants))
        device.wait_for_current_stream()
        if any(kind.on_gpu for kind in call.kinds):
            return Compiled(program, uploaded, finish)
        return Compiled(program, uploaded, lambda arrays: finish([*map(device.to_host, arrays)]))

    def to_sdfg(self, /, *args: Any, **kwargs: Any) -> dace.SDFG:
        """The graph for arguments like these. Arrays from outside the function are its last arguments."""
        call = self._outline(args, kwargs)
        return self._emitted(self._graph(call)[0], call)

    def explain(self, /, *args: Any, **kwargs: Any) -> Report:
        """What runs for arguments like these, before and after rewriting, and what it costs."""
        call = self._outline(args, kwargs)
        (function, constants, _), _ = self._graph(call)
        names = [*(f"arg{i}" for i in range(len(call.leaves))), *(f"constant{i}" for i in range(len(constants)))]
        return report(function, names, Settings(target=call.target), self._options.optimize)

    def _outline(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        """Describes a call without computing its Dask arrays."""
        return self._describe(*tree_map(stand_in, (args, kwargs)))

    def _describe(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        positions = {i + len(args) * (i < 0) for i in self._static}
        names = self._parameter_names() if self._static and kwargs else []
        fixed: dict[Any, Any] = {i: a for i, a in enumerate(args) if i in positions}
        fixed |= {name: kwargs[name] for i, name in enumerate(names) if i in positions and name in kwargs}
        traced = {key: as_argument(a) for key, a in (*enumerate(args), *kwargs.items()) if key not in fixed}
        leaves, tree = flatten(traced)
        leaves = [_as_leaf(leaf) for leaf in leaves]
        kinds = tuple(map(_kind, leaves))
        try:
            hash(tuple(fixed.values()))
        except TypeError as error:
            raise TypeError(f"a static argument must be hashable: {error}") from None
        key = tree, kinds, exact(fixed)

        def arguments(stand_ins: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
            given = tree.build(stand_ins) | fixed
            return [given[i] for i in range(len(args))], {name: given[name] for name in kwargs}

        has_gpu_array = any(kind.on_gpu for kind in kinds)
        if has_gpu_array and self._options.target == "cpu":
            raise TypeError('an argument is in GPU memory, but the target is "cpu"; leave the target out, or copy it')
        target = "cuda" if has_gpu_array else self._options.target or "cpu"
        return Call(key, leaves, kinds, fixed, target, arguments)

    def _parameter_names(self) -> list[str]:
        try:
            return list(inspect.signature(self._function).parameters)
        except ValueError:
            return []

    def _graph(self, call: Call) -> tuple[Traced, Guard]:
        """The trace, and a guard on what it took from outside."""
        return trace_function(self._function, call.static, lambda: self._trace(call), Traced.with_contents)

    def _trace(self, call: Call) -> Traced:
        with scope.entered() as own:
            parameters = tuple(Value(kind.type) for kind in call.kinds)
            stand_ins = [
                Tracer.of(p, "an argument", kind.form == "weak") for p, kind in zip(parameters, call.kinds, strict=True)
            ]
            args, kwargs = call.arguments(stand_ins)
            leaves, tree = flatten(self._function(*args, **kwargs))
            results = tuple(as_tracer(leaf).value for leaf in leaves)
            (function,), captured = close_over([Function(parameters, results)], lambda value: value.step is None)
            if not own.trace.constants.keys() >= set(captured):
                raise scope.refusal("an array from inside a loop or branch was used outside it; return it from there")
        return Traced(function, tuple(own.trace.constants[value] for value in captured), tree)

    def _emitted(self, traced: Traced, call: Call) -> dace.SDFG:
        function, constants, _ = traced
        function = verified(function) if self._options.check_assumptions else function
        if self._options.optimize:
            goal = Goal(call.target)
            function = applied(plan(improve(function, Settings(target=call.target)), goal), goal)
        else:
            function = as_written(function)
        arguments = [Argument(f"arg{i}", _layout(kind)) for i, kind in enumerate(call.kinds)]
        arguments += [Argument(f"constant{i}", Layout.dense(value.shape)) for i, value in enumerate(constants)]
        return emit(function, f"jit_{getattr(self._function, '__name__', 'function')}", arguments)


def _as_leaf(item: Any) -> Any:
    require_dense(item, "an argument")
    if isinstance(item, np.matrix):
        raise TypeError("an argument is a numpy.matrix, whose * and ** would change their meaning; pass its .A")
    if isinstance(item, Tracer):
        raise scope.refusal("a traced array was used after its function had returned; return it instead of storing it")
    leaf = (
        item
        if type(item) in (np.ndarray, bool, int, float, complex) or isinstance(item, np.generic)
        else device.as_array(item)
    )
    if np.dtype(type(leaf) if np.isscalar(leaf) else leaf.dtype).newbyteorder("=") not in (*NUMBERS, BOOL):
        what = (
            leaf.dtype
            if isinstance(item, np.ndarray | np.generic) or device.is_gpu_array(item)
            else type(item).__name__
        )
        raise TypeError(f"an argument of type {what} can't be traced; convert it, or name it in static_argnums")
    return leaf


def _kind(leaf: Any) -> Leaf:
    if not np.isscalar(leaf):
        form = "F" if leaf.flags.f_contiguous and not leaf.flags.c_contiguous else "C"
        return Leaf(ArrayType(leaf.shape, leaf.dtype.newbyteorder("=")), form, not isinstance(leaf, np.ndarray))
    return Leaf(ArrayType((), np.dtype(type(leaf))), "number" if isinstance(leaf, np.generic) else "weak")


def _layout(kind: Leaf) -> Layout | None:
    shape = kind.type.shape
    if kind.form == "F":
        return Layout.dense(shape[::-1]).permuted(reversed(range(len(shape))))
    return Layout.dense(shape) if kind.form == "C" else None


def _finisher(tree: Tree, results: Sequence[Value]) -> Callable[[Sequence[np.ndarray]], Any]:
    """A result with no dimensions becomes a NumPy scalar, or a CuPy array with none."""
    if tree.kind is None and results[0].shape:
        return operator.itemgetter(0)
    numbers = [not value.shape for value in results]
    return lambda arrays: tree.build([a[0] if number else a for a, number in zip(arrays, numbers, strict=True)])
