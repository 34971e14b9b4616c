"""`lingraph.jit`."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import dace
import numpy as np

from lingraph.core.arguments import check_choice
from lingraph.core.guards.guard import Guard
from lingraph.frontend import scope
from lingraph.frontend.call import Call, Needs, Source
from lingraph.frontend.glue import MISSED, finisher, shortcut
from lingraph.frontend.lazy import with_stand_ins
from lingraph.frontend.lowered import Lowered
from lingraph.frontend.outcome import Effects
from lingraph.frontend.python import runtime
from lingraph.runtime.compile import program_of
from lingraph.runtime.cuda import device
from lingraph.runtime.packing import reduction
from lingraph.runtime.program import Program
from lingraph.transforms.explain import Report
from lingraph.transforms.options import TARGETS, Options

T = TypeVar("T")


def jit(
    fun: Callable[..., Any] | None = None,
    *,
    target: str | None = None,
    optimize: bool = True,
    on_failure: str = "raise",
    static_argnums: int | Iterable[int] = (),
    check_assumptions: bool = False,
) -> Any:
    """Compiles the NumPy function `fun`, once for each set of shapes and dtypes that it is called with.

    `target` is "cpu", "cuda" or "auto". Without one, it runs on the GPU if an argument is there.
    `optimize=False` runs every operation as it is written.
    `on_failure="nan"` gives NaN for a matrix that can't be factorised, instead of raising.
    The arguments at `static_argnums` are not traced: each value of them is compiled anew.
    `check_assumptions` verifies at each call what `lg.assume` was told.
    """
    check_choice("target", target, (None, *TARGETS))
    check_choice("on_failure", on_failure, ("raise", "nan"))
    static = frozenset([static_argnums] if isinstance(static_argnums, int) else static_argnums)
    options = Options(target or "", optimize, on_failure, check_assumptions)

    def decorate(function: Callable[..., Any]) -> Jitted:
        return Jitted(Source(function, options, static))

    return decorate if fun is None else decorate(fun)


class Compiled(NamedTuple):
    """The program for one signature, with the constants that it takes."""

    program: Program
    constants: tuple[np.ndarray, ...]
    effects: Effects
    finish: Callable[..., Any]
    #: Makes a call that is like an earlier one, with far fewer steps. See `glue.py`.
    shortcut: Callable[..., Any]

    @classmethod
    def of(cls, lowered: Lowered, old: Compiled | None = None) -> Compiled:
        """Compiles a lowered function, or reuses the program of `old`, which must have the same graph."""
        program = old.program if old else program_of(lowered.to_sdfg(), lowered.options.for_emitted())
        call, trace, constants = lowered.call, lowered.trace, lowered.trace.constants
        if lowered.options.target == "cuda":
            constants = tuple(map(device.cupy().asarray, constants))
            device.wait_for_current_stream()
        quick = shortcut(call, trace, lowered.guard.holds, program.replay, constants)
        return cls(program, constants, trace.effects, finisher(call, trace), quick)

    def __call__(self, call: Call) -> Any:
        self.effects.check(call)
        results = self.effects.raising(self.program)(*call.leaves, *self.constants) or ()
        return self.finish(results, call.leaves, call.containers)


class TraceCache(Generic[T]):
    """Keeps what was built from each trace, for as long as the trace's guard holds."""

    def __init__(self, source: Source, no_callbacks: str = "") -> None:
        self._source, self._needs = source, Needs(no_callbacks=no_callbacks)
        self._entries: dict[Hashable, tuple[T, Guard, Hashable]] = {}

    def call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Call:
        return self._source.call(args, kwargs, self._needs)

    def get(self, call: Call, make: Callable[[Lowered, T | None], T], extra: Hashable = None) -> tuple[Call, T]:
        """The cached item. If there is none, or its guard fails, it traces the call and runs `make`.

        `make` also gets the old item, if the new trace has the same graph. Tracing may take the call apart anew.
        """
        known = self._entries.get((call.key, extra))
        if known is None or not known[1].holds():
            lowered = Lowered(call.with_needs(places=()) if known else call)  # the way to a place may have changed
            call, graph = lowered.call, lowered.trace.key
            made = make(lowered, known[0] if known and known[2] == (graph, call.kinds) else None)
            known = self._entries[call.key, extra] = made, lowered.guard, (graph, call.kinds)
            self._needs = call.needs
        return call, known[0]


class Jitted:
    """What `jit` gives. Call it like the function."""

    def __init__(self, source: Source) -> None:
        if not callable(source.function):
            raise TypeError(f"jit takes a function, not {type(source.function).__name__}")
        functools.update_wrapper(self, source.function, updated=())
        self.source, self._compiled = source, TraceCache[Compiled](source)
        self._shortcut: Callable[..., Any] = lambda args, kwargs: MISSED

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if scope.innermost():
            return runtime.call(self.source.function, *args, **kwargs)
        if (result := self._shortcut(args, kwargs)) is not MISSED:
            return result
        call, compiled = self._compiled.get(self._compiled.call(args, kwargs), Compiled.of)
        if not call.needs.has_aliases and compiled.effects.clash(call.leaves, call.containers):
            call, compiled = self._compiled.get(call.with_needs(has_aliases=True), Compiled.of)
        self._shortcut = compiled.shortcut
        return compiled(call)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        return reduction(self, Jitted, self.source)

    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        """Traces the function for arguments like these, and gives the stages of its compilation. Nothing runs."""
        return Lowered(self.source.call(*with_stand_ins((args, kwargs))))

    def to_sdfg(self, /, *args: Any, **kwargs: Any) -> dace.SDFG:
        """The graph for arguments like these. Arrays from outside the function are its last arguments."""
        return self.lower(*args, **kwargs).to_sdfg()

    def explain(self, /, *args: Any, **kwargs: Any) -> Report:
        """What runs for arguments like these, before and after rewriting, and what it costs."""
        return self.lower(*args, **kwargs).explain()

    def _alike(self, function: Callable[..., Any], static: Iterable[int] | None = None) -> Jitted:
        """Another function, compiled in the same way."""
        fixed = self.source.static_argnums if static is None else frozenset(static)
        return self.with_source(Source(function, self.source.options, fixed))

    def with_source(self, source: Source) -> Jitted:
        """A jitted function of the same kind for another source. `grad` and `vmap` make theirs with it."""
        return Jitted(source)

    def _frozen(self, /, *args: Any) -> Callable[..., Any]:
        """A version for arguments just like these, which keeps the values that the function sees around it now."""
        lowered = Lowered(self.source.call(args, {}))
        compiled = functools.cache(functools.partial(Compiled.of, lowered))
        return lambda *args: compiled()(self.source.call(args, {}, lowered.call.needs))
