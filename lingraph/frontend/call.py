"""Sorts the arguments of one call of a `jit` function into what is traced and what is static."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from lingraph.core.guards.guard import exact
from lingraph.core.layout import Layout
from lingraph.core.values import BOOL, NUMBERS, ArrayType
from lingraph.frontend import scope
from lingraph.frontend.tracer import Tracer
from lingraph.frontend.trees import Tree, as_argument, flatten
from lingraph.runtime.cuda import device
from lingraph.runtime.parameters import require_dense
from lingraph.transforms.options import Options


class Leaf(NamedTuple):
    """What the compiled code assumes of one array or number."""

    type: ArrayType
    #: "C" or "F" for an array, "number" for one passed by value, and "weak" for a Python number.
    form: str
    on_gpu: bool = False

    @property
    def layout(self) -> Layout | None:
        """The argument's layout in memory, or None if it is a number."""
        shape = self.type.shape
        if self.form == "F":
            return Layout.dense(shape[::-1]).permuted(reversed(range(len(shape))))
        return Layout.dense(shape) if self.form == "C" else None


class Source(NamedTuple):
    """A Python function, with the settings that `jit` was given for it."""

    function: Callable[..., Any]
    options: Options
    static_argnums: frozenset[int]

    def call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Call:
        positions = {i + len(args) * (i < 0) for i in self.static_argnums}
        names = self.parameter_names() if positions and kwargs else []
        static: dict[int | str, Any] = {i: a for i, a in enumerate(args) if i in positions}
        static |= {name: kwargs[name] for i, name in enumerate(names) if i in positions and name in kwargs}
        try:
            hash(tuple(static.values()))
        except TypeError as error:
            raise TypeError(f"a static argument must be hashable: {error}") from None
        given: dict[int | str, Any] = dict([*enumerate(args), *kwargs.items()])
        leaves, tree = flatten({key: as_argument(a) for key, a in given.items() if key not in static})
        leaves = [*map(_as_leaf, leaves)]
        kinds = tuple(map(_kind, leaves))
        has_gpu_array = any(kind.on_gpu for kind in kinds)
        if has_gpu_array and self.options.target == "cpu":
            raise TypeError('an argument is in GPU memory, but the target is "cpu"; leave the target out, or copy it')
        return Call(
            self, "cuda" if has_gpu_array else self.options.target or "cpu", [*given], static, tree, leaves, kinds
        )

    def parameter_names(self) -> list[str]:
        """The names of the function's positional parameters, up to any `*args`."""
        try:
            parameters = inspect.signature(self.function).parameters.values()
        except ValueError:  # a built-in function
            return []
        return [x.name for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]


class Call(NamedTuple):
    """The signature of one call: what a function is traced and compiled for."""

    source: Source
    target: str
    #: Each argument's position or keyword, in the order of the call.
    order: list[int | str]
    #: The arguments that aren't traced, by position or keyword.
    static: dict[int | str, Any]
    #: The others, as a dict of the same kind, taken apart into its arrays and numbers.
    tree: Tree
    leaves: list[Any]
    kinds: tuple[Leaf, ...]

    @property
    def key(self) -> Hashable:
        """A key that is equal for calls that one trace serves."""
        return self.tree, self.kinds, exact(self.static)

    def run(self, stand_ins: Sequence[Any]) -> Any:
        """Calls the Python function with these in the place of the leaves."""
        given = self.tree.build(stand_ins) | self.static
        args, kwargs = (
            [given[i] for i in self.order if isinstance(i, int)],
            [x for x in self.order if isinstance(x, str)],
        )
        return self.source.function(*args, **{name: given[name] for name in kwargs})

    def leaf_names(self) -> Iterator[str]:
        """Each leaf's parameter, followed by its keys in any containers, as in `params_w`."""
        names = dict[Any, str](enumerate(self.source.parameter_names()))
        for first, *rest in self.tree.paths():
            yield "_".join([names.get(first, f"arg{first}" if isinstance(first, int) else str(first)), *map(str, rest)])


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
