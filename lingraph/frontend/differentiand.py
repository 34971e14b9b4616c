"""Traces a function that is to be differentiated, in either mode."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lingraph.core.custom import without_custom_rules
from lingraph.core.errors import GradientError
from lingraph.core.guards.observer import unobserved
from lingraph.core.values import Function, Value
from lingraph.frontend import scope
from lingraph.frontend.control import Bodies
from lingraph.frontend.fitting import agree, fitted
from lingraph.frontend.python.effects import without_effects
from lingraph.frontend.python.runtime import call
from lingraph.frontend.tracer import Tracer, as_tracer, value_of
from lingraph.frontend.trees import Static, Tree, flatten, tree_map
from lingraph.transforms.graph.autodiff.differentiate import differentiate, push_forward


class Differentiand:
    """A function, traced for its derivatives. Its graph's first results are the `outputs`."""

    def __init__(
        self, name: str, fun: Callable[..., Any], primals: dict[int, Any], has_aux: bool, no_draws: str = ""
    ) -> None:
        """`name` is what differentiates it, and `primals` are the arguments, by the positions that errors give."""
        for position, primal in primals.items():
            _check_is_inexact(primal, position)
        given, self.arguments = flatten(tuple(primals.values()))
        #: Which of the arguments' leaves have a derivative. An object's integers have none.
        self.varied = [i for i, leaf in enumerate(given) if as_tracer(leaf).dtype.kind in "fc"]
        leaves = [as_tracer(given[i]) for i in self.varied]
        returned: list[Any] = []

        def flat(*stand_ins: Tracer) -> list[Any]:
            arguments = self.arguments.build(
                (dict(enumerate(given)) | dict(zip(self.varied, stand_ins, strict=True))).values()
            )
            result = without_effects(fun, arguments, name)
            if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
                raise GradientError("with has_aux, the function must return a pair: its result, and anything else")
            returned.extend(result if has_aux else [result])
            return [*flatten(returned[0])[0], *(x for x in flatten(returned[1:])[0] if isinstance(x, Tracer))]

        self._bodies = bodies = Bodies(name, True, no_draws, is_inlined=True)
        with scope.differentiating():
            (self._function,), self._captured = bodies.close(bodies.trace(flat, leaves)[0])
        self.primals = [leaf.value for leaf in leaves]
        self.results, self._aux = flatten(returned[0])[1], returned[1:]
        self.outputs = self._function.results[: len(flatten(returned[0])[0])]
        #: Which of the outputs have a derivative.
        self.seeded = [i for i, value in enumerate(self.outputs) if value.dtype.kind in "fc"]

    @property
    def inputs(self) -> list[Value]:
        """What its graph takes. The graph of a derivative takes the seeds after these."""
        return [*self.primals, *self._captured]

    def reverse(self, checkpoint: bool = False) -> Function:
        """The graph that also takes the gradients of the `seeded` outputs, and gives those of the `primals`."""
        return _finished(unobserved(differentiate, self._function, range(len(self.primals)), self.seeded, checkpoint))

    def forward(self) -> Function:
        """The graph that also takes the tangents of the `primals`, and gives those of the `seeded` outputs."""
        return _finished(unobserved(push_forward, self._function, range(len(self.primals)), self.seeded))

    def split(self, results: Sequence[Value]) -> tuple[list[Any], Sequence[Value]]:
        """From the results of one of those graphs: the function's result with anything auxiliary, and the rest."""
        count, sizes, own = len(self._function.results), self._bodies.sizes, scope.current()
        others = map(Tracer.of, results[len(self.outputs) :])
        aux = tree_map(lambda leaf: next(others) if isinstance(leaf, Tracer) else leaf, self._aux)
        for (symbol, ends), value in zip(sizes, results[count - len(sizes) : count], strict=True):
            if symbol not in own.ranges:
                own.ranges[symbol], own.counts[symbol.name] = ends, value
        if self._bodies.has_checks:
            self._bodies.report(results[count - len(sizes) - 1])
        return [self.results.build(map(Tracer.of, results)), *aux], results[count:]

    def by_argument(self, parts: Sequence[Any]) -> tuple[Any, ...]:
        """The arguments' containers, with one of the `parts` for each of the `primals` and None for any other leaf."""
        found = dict(zip(self.varied, parts, strict=True))
        return self.arguments.build(map(found.get, itertools.count()))  # type: ignore[no-any-return]


def _check_is_inexact(primal: Any, position: int) -> None:
    parts, tree = flatten(primal)
    if isinstance(tree.kind, Static) and primal is not None:
        raise GradientError(f"argument {position} is a {type(primal).__name__}, which has no gradient")
    for leaf in map(as_tracer, () if tree.has_objects else parts):
        if leaf.dtype.kind not in "fc":
            raise GradientError(f"argument {position} holds {leaf.dtype}, which has no gradient; make it a float")


def _finished(function: Function) -> Function:
    """Users' rules stay only while a further derivative may be taken."""
    return function if scope.current().trace.gradients else unobserved(without_custom_rules, function)


def chosen(
    fun: Callable[..., Any], argnums: int | Sequence[int], args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Callable[..., Any], dict[int, Any]]:
    """`fun` as a function of the arguments at `argnums` alone, and those arguments by position."""
    positions = [i + len(args) * (i < 0) for i in (argnums if isinstance(argnums, Sequence) else [argnums])]
    if len(set(positions)) < len(positions) or not set(positions) <= set(range(len(args))):
        raise GradientError(f"argnums={argnums} must name distinct ones of the {len(args)} positional arguments")

    def partial(*primals: Any) -> Any:
        given = dict(zip(positions, primals, strict=True))
        return call(fun, *(given.get(i, arg) for i, arg in enumerate(args)), **kwargs)

    return partial, {i: args[i] for i in positions}


def leaves_like(tree: Tree, item: Any, what: str, whose: str) -> list[Any]:
    """The leaves of a tangent or cotangent, which must have the containers of `whose` derivative it is."""
    try:
        return tree.leaves_of(item)
    except ValueError as error:
        raise GradientError(f"the {what} has another structure than the {whose}: {error}") from None


def check_fits(seed: Any, like: Any, what: str, whose: str) -> None:
    """Refuses a tangent or cotangent of another shape than the array that it is for, or of a wider kind."""
    fits = agree(seed.sizes, like.shape) if isinstance(seed, Tracer) else seed.shape == like.shape
    if not fits or not np.can_cast(seed.dtype, like.dtype, "same_kind"):
        raise GradientError(f"a {what} of {seed.dtype} {seed.shape} doesn't fit {whose} of {like.dtype} {like.shape}")


def seed_for(like: Value, item: Any, what: str, whose: str) -> Value:
    """A tangent or cotangent as a value of the type that it is for."""
    check_fits(as_tracer(item), like, what, whose)
    return fitted(value_of(item, like.dtype), like.shape)
