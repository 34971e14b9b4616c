"""`jvp`, Jacobians and Hessians."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lingraph.core.errors import GradientError
from lingraph.core.guards.observer import unobserved
from lingraph.core.layout import Layout
from lingraph.core.sizes import Size, is_fixed, nominal, tidy
from lingraph.core.structure import Pattern
from lingraph.core.values import INDEX, Function, Value
from lingraph.frontend import scope
from lingraph.frontend.differentiand import Differentiand, chosen, leaves_like, seed_for
from lingraph.frontend.gradients import checked_argnums
from lingraph.frontend.on_demand import OnDemand, as_jitted
from lingraph.frontend.tracer import Tracer
from lingraph.frontend.trees import as_argument
from lingraph.library_nodes.elementwise import band, full
from lingraph.library_nodes.terms.term import Term
from lingraph.transforms.graph.batching import Batch, entries_of


def jvp(
    fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """Gives `fun(*primals)`, and its derivative along the `tangents`, which have the shapes of the `primals`.

    With `has_aux`, `fun` returns a pair, whose second part is given third.
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise GradientError("jvp takes the primals and the tangents as tuples, with one item for each argument")
    primals, tangents = (tuple(map(as_argument, items)) for items in (primals, tangents))
    if not scope.is_tracing():
        compiled = as_jitted(fun)._alike(lambda x, dx: jvp(fun, x, dx, has_aux), static=())
        return compiled(primals, tangents)  # type: ignore[no-any-return]
    traced = Differentiand("jvp", fun, dict(enumerate(primals)), has_aux)
    given = leaves_like(traced.arguments, tangents, "tuple of tangents", "primals")
    seeds = (
        seed_for(x, given[i], "tangent", "an argument") for i, x in zip(traced.varied, traced.primals, strict=True)
    )
    (result, *aux), slopes = traced.split(unobserved(traced.forward(), *traced.inputs, *seeds))
    found = dict(zip(traced.seeded, slopes, strict=True))
    leaves = (Tracer.of(found.get(i) or full(y.shape, 0, y.dtype)) for i, y in enumerate(traced.outputs))
    return result, traced.results.build(leaves), *aux


def jacfwd(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[..., Any]:
    """As `jacobian`, in forward mode: column by column, which suits few arguments and many results."""
    return _jacobian("jacfwd", fun, argnums, has_aux, holomorphic)


def jacrev(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[..., Any]:
    """As `jacobian`, in reverse mode: row by row, which suits many arguments and few results."""
    return _jacobian("jacrev", fun, argnums, has_aux, holomorphic)


def jacobian(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[..., Any]:
    """A function that gives the Jacobian of `fun` by the arguments at `argnums`, in the mode that costs less.

    Each block has a result's axes followed by an argument's. With `has_aux`, `fun` returns a pair, and the function
    gives the Jacobian and the pair's second part. `holomorphic` promises that `fun` is complex differentiable, which
    is needed if both an argument and a result are complex.
    """
    return _jacobian("jacobian", fun, argnums, has_aux, holomorphic)


def hessian(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[..., Any]:
    """A function that gives the second derivatives of `fun`, as the `jacfwd` of its `jacrev`.

    `argnums`, `has_aux` and `holomorphic` are as for `jacobian`.
    """
    return jacfwd(jacrev(fun, argnums, has_aux, holomorphic), argnums, has_aux, holomorphic)


def _jacobian(
    name: str, fun: Callable[..., Any], argnums: int | Sequence[int], has_aux: bool, holomorphic: bool
) -> OnDemand:
    argnums = checked_argnums(argnums)

    def blocks(*args: Any, **kwargs: Any) -> Any:
        traced = Differentiand(name, *chosen(fun, argnums, args, kwargs), has_aux)
        _check_dtypes(name, traced, holomorphic)
        columns, rows = Basis(traced.primals, holomorphic), Basis(traced.outputs, holomorphic)
        is_forward, function = _derivative(name, traced, columns, rows)
        basis = columns if is_forward else rows
        count = len(traced.outputs if is_forward else traced.primals)
        (_, *aux), stacks = traced.split(unobserved(basis.mapped, function, traced.inputs, count))

        def block(i: int, j: int) -> Tracer:
            found = basis.block(stacks[i], j, True) if is_forward else basis.block(stacks[j], i, False)
            # A gradient is the conjugate of a complex derivative.
            return Tracer.of((found.conj() if holomorphic and not is_forward else found).value)

        by_row = (traced.by_argument([block(i, j) for j in range(len(traced.primals))]) for i in traced.seeded)
        result = traced.results.build(row[0] if isinstance(argnums, int) else row for row in by_row)
        return (result, *aux) if has_aux else result

    return OnDemand(blocks, fun)


def _derivative(name: str, traced: Differentiand, columns: Basis, rows: Basis) -> tuple[bool, Function]:
    """Whether the Jacobian comes from forward mode, and that mode's graph. A user's rule may serve only one."""
    modes = {True: traced.forward, False: traced.reverse}
    if name != "jacobian":
        return name == "jacfwd", modes[name == "jacfwd"]()
    # A row costs about as much as a column, but needs a tape as well.
    hints = scope.current().trace.signature.hints
    is_forward = nominal(columns.size, hints) <= 1.5 * nominal(rows.size, hints)
    with contextlib.suppress(GradientError):
        return is_forward, modes[is_forward]()
    return not is_forward, modes[not is_forward]()


def _check_dtypes(name: str, traced: Differentiand, holomorphic: bool) -> None:
    for output in traced.outputs:
        if output.dtype.kind not in "fc":
            raise GradientError(f"a result holds {output.dtype}, which has no derivative; return it with has_aux")
    arguments, results = ({x.dtype.kind for x in values} for values in (traced.primals, traced.outputs))
    if holomorphic and "f" in arguments | results:
        raise GradientError("with holomorphic=True, all the arguments and results must be complex")
    if not holomorphic and "c" in arguments & results:
        raise GradientError(
            f"{name} of complex results by complex arguments needs holomorphic=True. If the function isn't complex "
            "differentiable, pass the real and imaginary parts apart, or use lg.jvp or lg.vjp"
        )


class Basis:
    """One direction for each element of some arrays, and unless `holomorphic`, a second for each complex one."""

    def __init__(self, arrays: Sequence[Value], holomorphic: bool) -> None:
        self.arrays = arrays
        self._is_double = [x.dtype.kind == "c" and not holomorphic for x in arrays]
        counts = (x.type.size * (1 + double) for x, double in zip(arrays, self._is_double, strict=True))
        *self._starts, self.size = map(tidy, itertools.accumulate(counts, initial=0))

    def mapped(self, function: Function, inputs: Sequence[Value], count: int) -> list[Value]:
        """The results of a derivative's graph for all the directions. Its last `count` have an axis for those."""
        directions = [self._directions(number).value for number in range(len(self.arrays))]
        results = entries_of(function, [*inputs, *directions], Batch(self.size, True))
        return [x.stacked() if i >= len(results) - count else x.value for i, x in enumerate(results)]

    def _directions(self, number: int) -> Term:
        """The part of each direction that lies in one array."""
        array, start = self.arrays[number], self._starts[number]
        count = array.type.size
        units = Term(band("equal", self.size, count, -start)).astype(array.dtype)
        if self._is_double[number]:
            units += Term(band("equal", self.size, count, -start - count)) * units.like(1j)
        elif is_fixed(self.size, count) and self.size * count <= Pattern.LARGEST and not units.is_complex:
            entries = "".join(map(str, np.eye(self.size, count, -start, INDEX).flat))
            units = units.through(Pattern(entries=entries, is_basis=True))
        return units.reshape((self.size, *array.shape))

    def block(self, stack: Value, number: int, goes_last: bool) -> Term:
        """The entries of a stack that belong to one array, with that array's axes first or last."""
        array, entry = self.arrays[number], stack.shape[1:]

        def part(start: Size) -> Term:
            layout = Layout.dense((*array.shape, *entry), start * Layout.dense(entry).size)
            axes = [*range(len(layout.shape))]
            cut = array.type.ndim * goes_last
            return Term(stack).view(layout.permuted(axes[cut:] + axes[:cut]))

        real = part(start := self._starts[number])
        return real + part(start + array.type.size) * 1j if self._is_double[number] else real
