"""`grad`, `value_and_grad` and `vjp`."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lingraph.core.errors import GradientError
from lingraph.core.guards.observer import unobserved
from lingraph.core.values import Value
from lingraph.frontend import scope
from lingraph.frontend.control import Bodies
from lingraph.frontend.fitting import agree, fitted
from lingraph.frontend.on_demand import OnDemand, as_jitted
from lingraph.frontend.python.effects import without_effects
from lingraph.frontend.python.runtime import call
from lingraph.frontend.tracer import Tracer, as_tracer, value_of
from lingraph.frontend.trees import Static, Tree, as_argument, flatten, tree_map
from lingraph.library_nodes.elementwise import full
from lingraph.runtime.cuda.device import as_array, is_gpu_array
from lingraph.transforms.graph.autodiff.differentiate import differentiate

NO_DRAWS = "but vjp may run the function again for its gradient. Draw the numbers outside it, or use lg.grad"


class Pullback:
    """A function, traced and differentiated. Calling it gives the gradients of its arguments from its result's."""

    def __init__(
        self, fun: Callable[..., Any], primals: dict[int, Any], has_aux: bool, checkpoint: bool, no_draws: str = ""
    ) -> None:
        """`primals` are the arguments, by the positions that errors give."""
        for position, primal in primals.items():
            parts, tree = flatten(primal)
            if isinstance(tree.kind, Static) and primal is not None:
                raise GradientError(f"argument {position} is a {type(primal).__name__}, which has no gradient")
            for leaf in map(as_tracer, () if tree.has_objects else parts):
                if leaf.dtype.kind not in "fc":
                    raise GradientError(
                        f"argument {position} holds {leaf.dtype}, which has no gradient; make it a float"
                    )
        given, self.arguments = flatten(tuple(primals.values()))
        #: Which of the arguments' leaves have a gradient. An object's integers have none.
        self.varied = [i for i, leaf in enumerate(given) if as_tracer(leaf).dtype.kind in "fc"]
        leaves = [as_tracer(given[i]) for i in self.varied]
        returned: list[Any] = []

        def flat(*stand_ins: Tracer) -> list[Any]:
            arguments = self.arguments.build(
                (dict(enumerate(given)) | dict(zip(self.varied, stand_ins, strict=True))).values()
            )
            result = without_effects(fun, arguments, "grad")
            if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
                raise GradientError("with has_aux, the function must return a pair: its result, and anything else")
            returned.extend(result if has_aux else [result])
            return [*flatten(returned[0])[0], *(x for x in flatten(returned[1:])[0] if isinstance(x, Tracer))]

        self.bodies = bodies = Bodies("grad", True, no_draws, is_inlined=True)
        with scope.differentiating():
            (function,), captured = bodies.close(bodies.trace(flat, leaves)[0])
        self.results = flatten(returned[0])[1]
        self.outputs = function.results[: len(flatten(returned[0])[0])]
        self.inputs = [*(leaf.value for leaf in leaves), *captured]
        self.seeded = [i for i, value in enumerate(self.outputs) if value.dtype.kind in "fc"]
        self.joint = unobserved(differentiate, function, range(len(leaves)), self.seeded, checkpoint)
        self.count, self.aux, self.has_checks = len(function.results), returned[1:], bodies.has_checks

    def run(self, seeds: Sequence[Value]) -> tuple[list[Any], tuple[Any, ...]]:
        """The result with anything auxiliary, and the gradients."""
        values = [Tracer.of(value) for value in self.joint(*self.inputs, *seeds)]
        others = iter(values[len(self.outputs) :])
        aux = tree_map(lambda leaf: next(others) if isinstance(leaf, Tracer) else leaf, self.aux)
        own, counts = scope.current(), values[self.count - len(self.bodies.sizes) : self.count]
        for (symbol, ends), count in zip(self.bodies.sizes, counts, strict=True):
            if symbol not in own.ranges:
                own.ranges[symbol], own.counts[symbol.name] = ends, count.value
        if self.has_checks:
            self.bodies.report(values[self.count - len(counts) - 1].value)
        gradients = dict(zip(self.varied, values[self.count :], strict=True))
        return [self.results.build(values), *aux], self.arguments.build(map(gradients.get, itertools.count()))

    def ones(self) -> list[Value]:
        return [full(self.outputs[i].shape, 1, self.outputs[i].dtype) for i in self.seeded]

    def __call__(self, cotangent: Any) -> tuple[Any, ...]:
        given = _fitting(self.results, cotangent, self.outputs, as_tracer)
        return self.run(
            [fitted(value_of(given[i], self.outputs[i].dtype), self.outputs[i].shape) for i in self.seeded]
        )[1]


def value_and_grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, *, checkpoint: bool = False
) -> Callable[..., Any]:
    """A function that gives the real number that `fun` does, and its gradient by the arguments at `argnums`.

    With `has_aux`, `fun` returns a pair, of which the second part is only passed on. With `checkpoint`, a loop
    takes memory for about √steps of its trips, and runs once more.
    """
    single = not isinstance(argnums, Sequence)
    chosen = [operator.index(i) for i in (argnums if isinstance(argnums, Sequence) else [argnums])]

    def both(*args: Any, **kwargs: Any) -> Any:
        positions = [i + len(args) * (i < 0) for i in chosen]
        if len(set(positions)) < len(positions) or not set(positions) <= set(range(len(args))):
            raise GradientError(f"argnums={argnums} must name distinct ones of the {len(args)} positional arguments")

        def partial(*primals: Any) -> Any:
            given = dict(zip(positions, primals, strict=True))
            return call(fun, *(given.get(i, arg) for i, arg in enumerate(args)), **kwargs)

        pullback = Pullback(partial, {i: args[i] for i in positions}, has_aux, checkpoint)
        if pullback.results.kind is not None or pullback.outputs[0].shape or pullback.outputs[0].dtype.kind != "f":
            result = pullback.results.build(map(Tracer.of, pullback.outputs))
            raise GradientError(
                f"grad needs a real floating-point number, but {getattr(fun, '__name__', 'the function')} "
                f"returns {result}; sum it, or use lg.vjp or has_aux"
            )
        values, gradients = pullback.run(pullback.ones())
        return tuple(values) if has_aux else values[0], gradients[0] if single else gradients

    return OnDemand(both, fun)


def grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, *, checkpoint: bool = False
) -> Callable[..., Any]:
    """A function that gives the gradient of `fun`, which returns a real number, by the arguments at `argnums`.

    With `has_aux`, `fun` returns a pair, and the function gives the gradient and the pair's second part. `checkpoint`
    is as for `value_and_grad`.
    """
    both = value_and_grad(fun, argnums, has_aux, checkpoint=checkpoint)

    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, gradients = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return OnDemand(gradient, fun)


def vjp(fun: Callable[..., Any], *primals: Any, has_aux: bool = False, checkpoint: bool = False) -> tuple[Any, ...]:
    """Gives `fun(*primals)`, and a function from the gradient of that result to the gradients of the primals.

    With `has_aux`, `fun` returns a pair, whose second part is given third. `checkpoint` is as for `value_and_grad`.
    Outside a traced function, each call of the returned function runs `fun` again.
    """
    if scope.is_tracing():
        both = Pullback(fun, dict(enumerate(primals)), has_aux, checkpoint, NO_DRAWS)
        (result, *aux), _ = both.run(both.ones())
        return result, both, *aux
    primals = tuple(map(as_argument, primals))
    kept = tree_map(
        lambda leaf: as_array(leaf).copy() if isinstance(leaf, np.ndarray) or is_gpu_array(leaf) else leaf, primals
    )
    jit = functools.partial(as_jitted(fun)._alike, static=())
    traced = functools.partial(vjp, fun, has_aux=has_aux, checkpoint=checkpoint)
    result, *aux = jit(lambda primals: traced(*primals)[::2])(kept)
    outputs, tree = flatten(result)
    # It is traced now, because what `fun` reads around it may change before it is called.
    pull = jit(lambda primals, seeds: traced(*primals)[1](tree.build(seeds)))._frozen(kept, [*map(as_array, outputs)])

    def pullback(cotangent: Any) -> Any:
        given = _fitting(tree, cotangent, outputs, as_array)
        return pull(
            kept,
            [
                as_array(output if seed is None else seed).astype(output.dtype, copy=False)
                for seed, output in zip(given, outputs, strict=True)
            ],
        )

    return result, pullback, *aux


def _fitting(tree: Tree, cotangent: Any, outputs: Sequence[Any], convert: Callable[[Any], Any]) -> list[Any]:
    """The cotangent's array for each output, or None for an output that has no gradient."""
    try:
        given = tree.leaves_of(cotangent)
    except ValueError as error:
        raise GradientError(f"the cotangent has another structure than the result: {error}") from None
    seeds = [convert(x) if output.dtype.kind in "fc" else None for x, output in zip(given, outputs, strict=True)]
    for seed, output in zip(seeds, outputs, strict=True):
        if seed is None:
            continue
        fits = agree(seed.sizes, output.shape) if isinstance(seed, Tracer) else seed.shape == output.shape
        if not fits or not np.can_cast(seed.dtype, output.dtype, "same_kind"):
            raise GradientError(
                f"a cotangent of {seed.dtype} {seed.shape} doesn't fit a result of {output.dtype} {output.shape}"
            )
    return seeds
