"""`grad`, `value_and_grad` and `vjp`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lingraph.core.errors import GradientError
from lingraph.core.guards.observer import unobserved
from lingraph.core.values import Value
from lingraph.frontend import scope
from lingraph.frontend.differentiand import Differentiand, check_fits, chosen, leaves_like, seed_for
from lingraph.frontend.on_demand import OnDemand, as_jitted
from lingraph.frontend.tracer import Tracer
from lingraph.frontend.trees import as_argument, flatten, tree_map
from lingraph.library_nodes.elementwise import full
from lingraph.runtime.cuda.device import as_array, is_gpu_array

NO_DRAWS = "but vjp may run the function again for its gradient. Draw the numbers outside it, or use lg.grad"


class Pullback:
    """A function, traced and differentiated. Calling it gives the gradients of its arguments from its result's."""

    def __init__(self, traced: Differentiand, checkpoint: bool) -> None:
        self._traced, self._joint = traced, traced.reverse(checkpoint)

    def run(self, seeds: Sequence[Value] | None = None) -> tuple[list[Any], tuple[Any, ...]]:
        """The result with anything auxiliary, and the gradients. By default, the seeds are ones."""
        traced = self._traced
        seeds = seeds or [full(traced.outputs[i].shape, 1, traced.outputs[i].dtype) for i in traced.seeded]
        results, gradients = traced.split(unobserved(self._joint, *traced.inputs, *seeds))
        return results, traced.by_argument([*map(Tracer.of, gradients)])

    def __call__(self, cotangent: Any) -> tuple[Any, ...]:
        traced = self._traced
        given = leaves_like(traced.results, cotangent, "cotangent", "result")
        return self.run([seed_for(traced.outputs[i], given[i], "cotangent", "a result") for i in traced.seeded])[1]


def checked_argnums(argnums: int | Sequence[int]) -> int | tuple[int, ...]:
    return tuple(map(operator.index, argnums)) if isinstance(argnums, Sequence) else operator.index(argnums)


def value_and_grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, *, checkpoint: bool = False
) -> Callable[..., Any]:
    """A function that gives the real number that `fun` does, and its gradient by the arguments at `argnums`.

    With `has_aux`, `fun` returns a pair, of which the second part is only passed on. With `checkpoint`, a loop
    takes memory for about √steps of its trips, and runs once more.
    """
    argnums = checked_argnums(argnums)

    def both(*args: Any, **kwargs: Any) -> Any:
        traced = Differentiand("grad", *chosen(fun, argnums, args, kwargs), has_aux)
        if traced.results.kind is not None or traced.outputs[0].shape or traced.outputs[0].dtype.kind != "f":
            result = traced.results.build(map(Tracer.of, traced.outputs))
            raise GradientError(
                f"grad needs a real floating-point number, but {getattr(fun, '__name__', 'the function')} "
                f"returns {result}; sum it, or use lg.jacobian, lg.vjp or has_aux"
            )
        values, gradients = Pullback(traced, checkpoint).run()
        return tuple(values) if has_aux else values[0], gradients[0] if isinstance(argnums, int) else gradients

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
        both = Pullback(Differentiand("grad", fun, dict(enumerate(primals)), has_aux, NO_DRAWS), checkpoint)
        (result, *aux), _ = both.run()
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
        given = leaves_like(tree, cotangent, "cotangent", "result")
        seeds = [as_array(x if y.dtype.kind in "fc" else y) for x, y in zip(given, outputs, strict=True)]
        for seed, output in zip(seeds, outputs, strict=True):
            check_fits(seed, output, "cotangent", "a result")
        return pull(kept, [x.astype(y.dtype, copy=False) for x, y in zip(seeds, outputs, strict=True)])

    return result, pullback, *aux
