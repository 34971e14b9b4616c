"""`lingraph.jit`."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import dace
import numpy as np

from lingraph.core.arguments import check_choice
from lingraph.frontend import scope
from lingraph.frontend.call import Call, Source
from lingraph.frontend.dynamic import checked_axes, groups_for
from lingraph.frontend.glue import MISSED, finisher, shortcut
from lingraph.frontend.lazy import with_stand_ins
from lingraph.frontend.lowered import Lowered, build
from lingraph.frontend.outcome import Effects
from lingraph.frontend.python import runtime
from lingraph.frontend.trace_cache import CacheInfo, TraceCache
from lingraph.runtime.cuda import device
from lingraph.runtime.packing import reduction
from lingraph.runtime.program import Program
from lingraph.transforms.options import TARGETS, Options

if TYPE_CHECKING:
    from lingraph.transforms.explain import Report


def jit(
    fun: Callable[..., Any] | None = None,
    *,
    target: str | None = None,
    optimize: bool = True,
    on_failure: str = "raise",
    static_argnums: int | Iterable[int] = (),
    check_assumptions: bool = False,
    dynamic_axes: Mapping[Any, Mapping[int, str]] | bool | None = None,
) -> Any:
    """Compiles the NumPy function `fun`, for the dtypes and shapes that it is called with.

    `target` is "cpu", "cuda" or "auto". Without one, it runs on the GPU if an argument is there.
    `optimize=False` runs every operation as it is written.
    `on_failure="nan"` gives NaN for a matrix that can't be factorised, instead of raising.
    The arguments at `static_argnums` are not traced: each value of them is compiled anew.
    `check_assumptions` verifies at each call what `lg.assume` was told.
    `dynamic_axes` declares axes whose size changes, by argument and then by axis, as in `{0: {0: "n"}}`. Others become
    symbolic once they have had two sizes. With False, each shape is compiled anew.
    """
    check_choice("target", target, (None, *TARGETS))
    check_choice("on_failure", on_failure, ("raise", "nan"))
    static = frozenset([static_argnums] if isinstance(static_argnums, int) else static_argnums)
    options = Options(target or "", optimize, on_failure, check_assumptions)
    axes = checked_axes(dynamic_axes)

    def decorate(function: Callable[..., Any]) -> Jitted:
        return Jitted(Source(function, options, static, axes))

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
        call, trace, constants = lowered.call, lowered.trace, lowered.trace.constants
        with device.holding(call.leaves):
            program = old.program if old else build(lowered)
            if lowered.options.target == "cuda":
                constants = tuple(map(device.cupy().asarray, constants))
                device.wait_for_current_stream()
        quick = shortcut(call, trace, lowered.guard.holds, program.replay, constants)
        return cls(program, constants, trace.effects, finisher(call, trace), quick)

    def __call__(self, call: Call) -> Any:
        self.effects.check(call)
        results = self.effects.raising(self.program)(*call.leaves, *self.constants) or ()
        return self.finish(results, call.leaves, call.containers)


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
            self._compiled.hits += 1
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
        call = self.source.call(*with_stand_ins((args, kwargs)))
        return Lowered(call.with_needs(groups=tuple(groups_for(call).items())))

    def cache_info(self) -> CacheInfo:
        """How many calls found a program and how many had to trace, and how many programs it may keep and does."""
        return self._compiled.info()

    def cache_clear(self) -> None:
        """Forgets the function's programs and the sizes that it has seen. The cache on disk stays."""
        self._compiled.clear()
        self._shortcut = lambda args, kwargs: MISSED

    def to_sdfg(self, /, *args: Any, **kwargs: Any) -> dace.SDFG:
        """The graph for arguments like these. Arrays from outside the function are its last arguments."""
        return self.lower(*args, **kwargs).to_sdfg()

    def explain(self, /, *args: Any, **kwargs: Any) -> Report:
        """What runs for arguments like these, before and after rewriting, and what it costs."""
        return self.lower(*args, **kwargs).explain()

    def _alike(
        self, function: Callable[..., Any], static: Iterable[int] | None = None, keeps_axes: bool = False
    ) -> Jitted:
        """Another function, compiled in the same way. If it `keeps_axes`, its arguments have the same shapes."""
        fixed = self.source.static_argnums if static is None else frozenset(static)
        axes = self.source.dynamic_axes
        return self.with_source(Source(function, self.source.options, fixed, axes if keeps_axes or not axes else ()))

    def with_source(self, source: Source) -> Jitted:
        """A jitted function of the same kind for another source. `grad` and `vmap` make theirs with it."""
        return Jitted(source)

    def _frozen(self, /, *args: Any) -> Callable[..., Any]:
        """A version for arguments just like these, which keeps the values that the function sees around it now."""
        lowered = Lowered(self.source.call(args, {}))
        compiled = functools.cache(functools.partial(Compiled.of, lowered))
        return lambda *args: compiled()(self.source.call(args, {}, lowered.call.needs))
