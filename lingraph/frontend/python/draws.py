"""Draws from NumPy's generators. They become callbacks, so each call goes on in the generator's own stream."""

from __future__ import annotations

import copy
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lingraph.core.guards.observer import unobserved
from lingraph.core.guards.watches import Stream
from lingraph.core.sizes import is_fixed, nominal, symbols_in
from lingraph.core.values import ArrayType, Value
from lingraph.frontend import scope
from lingraph.frontend.callbacks import call_later
from lingraph.frontend.counters import expression_for, has_counter
from lingraph.frontend.scope import refusal
from lingraph.frontend.tracer import Tracer, counted, holds_a_tracer, in_place, value_of
from lingraph.frontend.trees import Tree, flatten

GENERATORS = np.random.Generator, np.random.RandomState
MAKERS = np.random.default_rng, np.random.RandomState
#: The methods that give no numbers to compute with.
NO_DRAWS = {"spawn", "bytes", "get_state", "set_state"}
MOST_GUESSES = 250


class LateGenerator:
    """Stands for a generator that the function makes. A callback makes the real one at each call."""

    def __init__(self, maker: Any, *seed: Any, **named: Any) -> None:
        self._maker = maker
        call_later(maker.__name__, self._make, None, seed, named)

    def _make(self, memory: dict[Any, Any], *seed: Any, **named: Any) -> None:
        memory[self] = self._maker(*copy.deepcopy(seed), **named)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_") or not callable(getattr(unobserved(self._maker, 0), name)) or name in NO_DRAWS:
            raise AttributeError(f"{name} of a generator whose numbers are drawn as the compiled code runs")
        return functools.partial(_draw, self._maker, lambda memory: memory[self], name)


def overload_for(function: Any, given: tuple[Any, ...]) -> Callable[..., Any] | None:
    """What takes the place of a call that makes a generator or draws from one, unless tracing itself may do that."""
    trace = scope.current().trace
    if trace.no_callbacks:
        return None
    if any(function is maker for maker in MAKERS):
        if given and isinstance(given[0], (LateGenerator, *GENERATORS)):
            return lambda seed: seed
        is_late = trace.makes_generators_late or not given or given[0] is None or holds_a_tracer(given)
        return functools.partial(LateGenerator, function) if is_late else None
    owner = np.random.mtrand._rand if function is np.random.seed else getattr(function, "__self__", None)
    if type(owner) not in GENERATORS or function.__name__ in NO_DRAWS:
        return None
    if unobserved(Stream, owner).place in scope.searches.get()[0][1].write_only or owner is np.random.rand.__self__:  # type: ignore[attr-defined]
        maker = np.random.default_rng if isinstance(owner, np.random.Generator) else np.random.RandomState
        return functools.partial(_draw, maker, lambda _: owner, function.__name__)
    if holds_a_tracer(given) or scope.current().is_repeated:
        trace.wants_late_generators = True
    return None


def _draw(maker: Any, generator: Callable[[Any], Any], name: str, /, *args: Any, **kwargs: Any) -> Any:
    if "out" in kwargs:
        raise refusal(f"{name} can't be traced with out=; assign its result instead")
    if name == "shuffle":  # the same draws, on a copy
        if isinstance(args[0], list):
            raise refusal("a list can't be shuffled as the compiled code runs; make it an array")
        target = in_place(args[0])
        shuffled = functools.partial(_shuffled, generator)
        target.write(value_of(call_later(name, shuffled, target, (target, *args[1:]), kwargs, is_draw=True)))
        return None
    like = None if name == "seed" else unobserved(_like, maker, name, args, kwargs)
    run = functools.partial(_run, generator, name)
    return call_later(name, run, like, args, kwargs, is_draw=True)


def _run(generator: Callable[[Any], Any], name: str, memory: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(generator(memory), name)(*args, **kwargs)


def _shuffled(generator: Callable[[Any], Any], memory: Any, x: np.ndarray, /, *args: Any, **kwargs: Any) -> Any:
    generator(memory).shuffle(x, *args, **kwargs)
    return x


def _like(maker: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A stand-in for the result. Its symbolic sizes are found by drawing for two values of each symbol."""
    leaves, tree = flatten((args, kwargs))
    leaves = [*map(_as_size, leaves)]
    traced = [x for x in leaves if isinstance(x, Tracer)]
    if any(x.weak and x.dtype.kind == "i" and x.index is None and x.blame() for x in traced):
        raise refusal("the size of a draw must be known")
    known = [size for x in traced for size in (x.sizes if x.index is None else [x.index]) if not is_fixed(size)]
    names, hints = sorted(symbols_in(*known)), scope.current().trace.signature.hints
    probes = [
        {x: hints.get(x, 9) + step * (i + 1) for i, x in enumerate(names)} for step in ((0, 101) if names else (0,))
    ]
    samples = [_sample(maker, name, tree, [_guesses(x, values) for x in leaves]) for values in probes]
    if len({np.shape(x) for x in samples}) == 1:
        return samples[0]
    sizes = {tuple(round(nominal(size, values)) for values in probes): size for size in known}
    shape = [pair[0] if pair[0] == pair[1] else sizes.get(pair) for pair in zip(*map(np.shape, samples), strict=True)]
    if None in shape:
        raise refusal(f"the shape of this {name} can't be found; draw through lg.callback")
    return Tracer.of(Value(ArrayType(tuple(shape), samples[0].dtype)))


def _as_size(leaf: Any) -> Any:
    is_integer = isinstance(leaf, Tracer) and not leaf.ndim and leaf.dtype.kind == "i"
    return counted(size) if is_integer and (size := expression_for(leaf)) is not None else leaf


def _sample(maker: Any, name: str, tree: Tree, choices: list[list[Any]]) -> Any:
    """A result of the right shape and dtype, from a scratch generator and the first stand-ins that it accepts."""
    errors = []
    for guesses in itertools.islice(itertools.product(*choices), MOST_GUESSES):
        try:
            positional, named = tree.build(guesses)
            return getattr(maker(0), name)(*positional, **named)
        except ValueError as error:
            errors.append(error)
    if len(errors) > 1:
        raise refusal(f"the shape of this {name} can't be found ({errors[0]}); draw through lg.callback")
    raise errors[0]


def _guesses(leaf: Any, symbols: dict[str, int]) -> list[Any]:
    """Values that suit most parameters, bounds, probabilities and covariances."""
    if not isinstance(leaf, Tracer):
        return [leaf]
    if leaf.index is not None and not has_counter(leaf.index):
        return [round(nominal(leaf.index, symbols))]
    shape = tuple(round(nominal(size, symbols)) for size in leaf.sizes)
    guesses = [np.full(shape, x) for x in (1, 2**20, -(2**20), 1 / max(math.prod(shape), 1), 0)]
    guesses += [np.eye(shape[0])] if leaf.ndim == 2 and len({*shape}) == 1 else []
    return [x.astype(leaf.dtype).item() if leaf.weak else x.astype(leaf.dtype)[()] for x in guesses]
