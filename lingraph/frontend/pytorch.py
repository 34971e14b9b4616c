"""`lingraph.to_torch`."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lingraph.frontend.gradients import vjp
from lingraph.frontend.jit import Jitted
from lingraph.frontend.on_demand import as_jitted
from lingraph.frontend.trees import Tree, flatten, tree_map


def to_torch(fun: Callable[..., Any]) -> Callable[..., Any]:
    """The NumPy function `fun` as a `torch.autograd.Function`. It takes tensors by position, and shares their memory.

    Its backward pass is lingraph's gradient, which runs `fun` again, and can be differentiated in turn.
    """
    _operation()
    bridge = _Bridge(as_jitted(fun))
    return functools.update_wrapper(lambda *args: bridge(*args), fun, updated=())  # noqa: PLW0108


class _Bridge:
    def __init__(self, function: Jitted) -> None:
        self.function, self._pullbacks = function, dict[Any, _Bridge]()

    def __call__(self, *args: Any) -> Any:
        trees: list[Tree] = []
        results = _operation().apply(self, trees, *args)
        return trees[0].build(results)

    def pullback(self, count: int, wanted: Sequence[int], seeded: Sequence[int]) -> _Bridge:
        """The function that maps `count` arguments and the `seeded` results' gradients to the `wanted` ones'."""
        function = self.function  # by name, so that what it takes from outside is watched

        def pull(*args: Any) -> Any:
            def chosen(*primals: Any) -> list[Any]:
                given = dict(zip(wanted, primals, strict=True))
                results = flatten(function(*(given.get(i, x) for i, x in enumerate(args[:count]))))[0]
                return [results[i] for i in seeded]

            return vjp(chosen, *(args[i] for i in wanted))[1]([*args[count:]])

        if (key := (count, *wanted, None, *seeded)) not in self._pullbacks:
            static = (i + count * (i < 0) for i in self.function.source.static_argnums)
            self._pullbacks[key] = _Bridge(self.function._alike(pull, [i for i in static if i < count]))
        return self._pullbacks[key]


def _kept(argument: Any) -> Any:
    """Copies the arrays in an argument for the backward pass, since PyTorch notices only changes to its own tensors."""
    return tree_map(lambda leaf: np.array(leaf) if hasattr(leaf, "__array__") and np.ndim(leaf) else leaf, argument)


@functools.cache
def _operation() -> Any:
    try:
        torch = importlib.import_module("torch")
    except ImportError:
        raise ImportError("to_torch needs PyTorch: pip install torch") from None

    def as_array(item: Any) -> Any:
        if not torch.is_tensor(item):
            return item
        plain = item.detach().resolve_conj().resolve_neg()
        return plain if plain.is_cuda else plain.numpy()

    def as_tensor(array: Any) -> Any:
        return (
            torch.from_numpy(np.asarray(array))
            if isinstance(array, np.ndarray | np.generic)
            else torch.from_dlpack(array)
        )

    class Lingraph(torch.autograd.Function):  # type: ignore[name-defined]
        @staticmethod
        def forward(context: Any, bridge: _Bridge, trees: list[Tree], *args: Any) -> tuple[Any, ...]:
            results, tree = flatten(bridge.function(*map(as_array, args)))
            trees.append(tree)
            context.bridge, context.others = bridge, {i: _kept(x) for i, x in enumerate(args) if not torch.is_tensor(x)}
            context.save_for_backward(*(x if torch.is_tensor(x) else None for x in args))
            context.set_materialize_grads(False)
            return tuple(map(as_tensor, results))

        @staticmethod
        def backward(context: Any, *seeds: Any) -> tuple[Any, ...]:
            args = [context.others.get(i, x) for i, x in enumerate(context.saved_tensors)]
            wanted = [i for i, is_needed in enumerate(context.needs_input_grad[2:]) if is_needed]
            given = {i: seed for i, seed in enumerate(seeds) if seed is not None}
            found = context.bridge.pullback(len(args), wanted, [*given])(*args, *given.values()) if given else ()
            return None, None, *map(dict(zip(wanted, found, strict=False)).get, range(len(args)))

    return Lingraph
