"""Sorts the arguments of one call of a `jit` function into what is traced and what is static."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from lingraph.core.guards.guard import exact
from lingraph.core.guards.watches import MISSING, Binding
from lingraph.core.layout import Layout
from lingraph.core.sizes import Shape
from lingraph.core.values import BOOL, NUMBERS, ArrayType
from lingraph.frontend import scope
from lingraph.frontend.tracer import Tracer
from lingraph.frontend.trees import (
    SKIPPED,
    Atom,
    Path,
    Static,
    Tree,
    as_argument,
    flatten,
    is_leaf,
    is_simple,
    parts_of,
)
from lingraph.runtime.cuda import device
from lingraph.runtime.parameters import require_dense
from lingraph.transforms.options import Options


class Leaf(NamedTuple):
    """What the compiled code assumes of one array or number."""

    type: ArrayType
    #: "C" or "F" for an array, "number" for one passed by value, and "weak" for a Python number.
    form: str
    on_gpu: bool = False
    #: Whether a write reaches what the caller passed, as it wouldn't in an array that was made from a table.
    is_writable: bool = False
    #: The GPU that it is on, where the function's constants must be too.
    device: int = 0

    @property
    def is_array(self) -> bool:
        return self.form in ("C", "F")

    def layout(self, shape: Shape) -> Layout | None:
        """The argument's layout in memory, given its shape in the graph, or None if it is a number."""
        if self.form == "F":
            return Layout.dense(shape[::-1]).permuted(reversed(range(len(shape))))
        return Layout.dense(shape) if self.form == "C" else None


class Needs(NamedTuple):
    """What tracing has found out about a function's arguments. It decides how they are taken apart."""

    #: The numbers whose values it needs, and the objects that it also reaches by name.
    static: frozenset[Path] = frozenset()
    #: The lists that it only appends to.
    logs: frozenset[Path] = frozenset()
    #: The variables and attributes outside it that it changes, by label. They are passed as a hidden argument.
    places: tuple[tuple[str, Binding], ...] = ()
    #: The attributes that it reads, or None if any may matter.
    names: frozenset[str] | None = None

    #: The lists of numbers that it uses as lists, and not as arrays.
    lists: frozenset[Path] = frozenset()
    #: Whether it matters which of its arrays are views of others.
    has_aliases: bool = False
    #: The end of the refusal of any callback, if there can be none.
    no_callbacks: str = ""
    makes_generators_late: bool = False
    #: Whether the arrays that it reads from outside change, so that a program for their zeros would not last.
    constants_vary: bool = False
    #: The group of each axis that is symbolic, and why any other that changes is not. See `dynamic.py`.
    groups: tuple[tuple[tuple[Path, int], Hashable], ...] = ()
    why_fixed: str = ""

    def held(self) -> dict[str, Any]:
        """What is in the places, by label."""
        return {label: value for label, place in self.places for value in place.stored() if value is not MISSING}

    def assign(self, values: dict[str, Any]) -> None:
        for label, place in self.places:
            if label in values:
                place.assign(values[label])

    def rule(self, containers: dict[Path, Any]) -> Callable[[Path, Any], Any]:
        """A rule for `flatten`. It notes the lists, dicts and objects that it meets."""
        names = self.names or ()

        def rule(path: Path, part: Any) -> Any:
            owner = containers.get(path[:-1], ())
            is_optional = self.names is not None and not isinstance(owner, tuple | list | dict)
            if is_optional and path[-1] not in names and path[-1] not in getattr(owner, "__dataclass_fields__", ()):
                return SKIPPED
            if path in self.static:
                return Static.by_content(part)
            if path and not isinstance(part, tuple) and (isinstance(part, list | dict) or is_simple(type(part))):
                containers[path] = part
            elif path[:1] == (PLACES,) and parts_of(part) is None and not is_leaf(part, is_attribute=True):
                return Static(part)
            return [] if path in self.logs and type(part) is list else part

        return rule


#: Each is an argument's position or name, an axis, and the name of its size.
DynamicAxes = tuple[tuple[int | str, int, str], ...]
#: The key of the places among a call's arguments.
PLACES = "outside the function"


class Source(NamedTuple):
    """A Python function, with the settings that `jit` was given for it."""

    function: Callable[..., Any]
    options: Options
    static_argnums: frozenset[int]
    #: The axes that are declared to be symbolic, or None if none may be.
    dynamic_axes: DynamicAxes | None = ()

    def call(self, args: Sequence[Any], kwargs: dict[str, Any], needs: Needs = Needs()) -> Call:  # noqa: B008
        positions = {i + len(args) * (i < 0) for i in self.static_argnums}
        names = self.parameter_names() if positions and kwargs else []
        static: dict[int | str, Any] = {i: a for i, a in enumerate(args) if i in positions}
        static |= {name: kwargs[name] for i, name in enumerate(names) if i in positions and name in kwargs}
        try:
            hash(tuple(static.values()))
        except TypeError as error:
            raise TypeError(f"a static argument must be hashable: {error}") from None
        given: dict[int | str, Any] = dict([*enumerate(args), *kwargs.items()])
        traced = {key: _prepared(a, key, needs) for key, a in given.items() if key not in static}
        if needs.places:
            traced[PLACES] = needs.held()
        containers: dict[Path, Any] = {}
        found, tree = flatten(traced, needs.rule(containers))
        leaves = [*map(_as_leaf, found)]
        kinds = tuple(map(_kind, leaves, found))
        has_gpu_array = any(kind.on_gpu for kind in kinds)
        if has_gpu_array and self.options.target == "cpu":
            raise TypeError('an argument is in GPU memory, but the target is "cpu"; leave the target out, or copy it')
        target = "cuda" if has_gpu_array else self.options.target or "cpu"
        views = tuple(_views(found)) if needs.has_aliases else ()
        return Call(self, target, args, kwargs, needs, static, tree, leaves, kinds, containers, views)

    def parameter_names(self) -> list[str]:
        """The names of the function's positional parameters, up to any `*args`."""
        return [x.name for x in self._parameters() if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]

    def keyword_names(self) -> list[str]:
        return [x.name for x in self._parameters() if x.kind is x.KEYWORD_ONLY]

    def _parameters(self) -> Iterable[inspect.Parameter]:
        try:
            return inspect.signature(self.function).parameters.values()
        except ValueError:  # a built-in function
            return []


class Call(NamedTuple):
    """The signature of one call: what a function is traced and compiled for."""

    source: Source
    target: str
    args: Sequence[Any]
    kwargs: dict[str, Any]
    needs: Needs
    #: The arguments at `static_argnums`, by position or keyword.
    static: dict[int | str, Any]
    #: The others, as a dict of the same kind, taken apart into its arrays and numbers.
    tree: Tree
    leaves: list[Any]
    kinds: tuple[Leaf, ...]
    #: The lists, dicts and objects in that tree.
    containers: dict[Path, Any]
    #: Each leaf that is a view of another, with that other and its layout there.
    views: tuple[tuple[int, int, Layout], ...]

    @property
    def key(self) -> Hashable:
        """A key that is equal for calls that one trace serves, if it admits their shapes."""
        return self.tree, self.forms, exact(self.static), self.needs.logs, self.needs.places, self.views

    @property
    def forms(self) -> Hashable:
        """The leaves' kinds without their sizes."""
        return tuple((x.type.ndim, x.type.dtype, *x[1:]) for x in self.kinds)

    @property
    def shapes(self) -> list[Shape]:
        return [kind.type.shape for kind in self.kinds]

    def with_needs(self, **changes: Any) -> Call:
        return self.source.call(self.args, self.kwargs, self.needs._replace(**changes))

    def untraced(self) -> dict[int | str, Any]:
        """All that the function gets as it is, and the classes of the objects that it gets copies of."""
        found: dict[int | str, Any] = dict(self.static)
        for number, (path, tree) in enumerate(self.tree.walk()):
            if isinstance(tree.kind, Static):
                found[path[0] if len(path) == 1 else f"part {number}"] = tree.kind.item  # type: ignore[index]
            elif tree.kind is not None and is_simple(tree.kind):
                found[f"part {number}"] = tree.kind
        return found

    def leaf_names(self) -> Iterator[str]:
        """Each leaf's parameter, followed by its keys in any containers, as in `params_w`."""
        names = dict[Any, str](enumerate(self.source.parameter_names())) | {PLACES: ""}
        for first, *rest in self.tree.paths():
            yield "_".join([names.get(first, f"arg{first}" if isinstance(first, int) else str(first)), *map(str, rest)])


def _prepared(argument: Any, key: int | str, needs: Needs) -> Any:
    """A list of numbers counts as an array, unless it is known to be static or a log."""
    if type(argument) is not list or (key,) in needs.logs or (key,) in needs.lists:
        return argument
    if (key,) in needs.static or (array := as_argument(argument)) is argument:
        return argument
    return Atom(argument) if array.dtype.kind in "biufc" else array


def _views(leaves: list[Any]) -> Iterator[tuple[int, int, Layout]]:
    arrays = {i: x for i, x in enumerate(leaves) if type(x) is np.ndarray and x.size}
    wholes: dict[int, np.ndarray] = {}
    for i, part in sorted(arrays.items(), key=lambda pair: -pair[1].size):
        (low, high), found = byte_bounds(part), None
        for j, whole in wholes.items():
            start, end = byte_bounds(whole)
            steps = [*part.strides, part.ctypes.data - start]
            if start <= low and high <= end and part.dtype == whole.dtype and not any(x % part.itemsize for x in steps):
                *strides, offset = (x // part.itemsize for x in steps)
                found = i, j, Layout(part.shape, tuple(strides), offset)
        if found:
            yield found
        elif part.flags.c_contiguous:
            wholes[i] = part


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


def _kind(leaf: Any, given: Any) -> Leaf:
    if not np.isscalar(leaf):
        form = "F" if leaf.flags.f_contiguous and not leaf.flags.c_contiguous else "C"
        on_gpu = not isinstance(leaf, np.ndarray)
        is_own = on_gpu or isinstance(given, np.ndarray)
        return Leaf(
            ArrayType(leaf.shape, leaf.dtype.newbyteorder("=")),
            form,
            on_gpu,
            is_own,
            leaf.data.device_id if on_gpu else 0,
        )
    return Leaf(ArrayType((), np.dtype(type(leaf))), "number" if isinstance(leaf, np.generic) else "weak")
