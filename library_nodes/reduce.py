"""Reductions."""

import ast
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import dace
import numpy as np
from dace.properties import LambdaProperty, ListProperty

from lingraph.core.batching import Batched
from lingraph.core.errors import GradientError, GraphError, ShapeError
from lingraph.core.iteration import IterationSpace, LoopNest, axis_names
from lingraph.core.operation import EVERY_BACKEND, AnyTerm, Operation
from lingraph.core.properties import NumberProperty, check_fits
from lingraph.core.sizes import Size, canonical, show, symbols_in
from lingraph.core.structure import Scan
from lingraph.core.values import BOOL, NUMBERS, REALS, ArrayType, Function, Value, apply
from lingraph.core.window import Window
from lingraph.library_nodes.base import flag
from lingraph.library_nodes.expansion import library_node

# The bodies of the lambdas that may be combined in any order.
KINDS = {
    "{} + {}": "sum",
    "{} * {}": "product",
    "max({}, {})": "max",
    "min({}, {})": "min",
    "{} and {}": "logical_and",
    "{} or {}": "logical_or",
    "{} != {}": "logical_xor",
    "{} & {}": "bitwise_and",
    "{} | {}": "bitwise_or",
    "{} ^ {}": "bitwise_xor",
}
BODIES = {kind: form.format("a", "b") for form, kind in KINDS.items()}
NEUTRAL = {"sum": 0, "product": 1, "logical_and": 1, "bitwise_and": -1} | dict.fromkeys(
    ("logical_or", "logical_xor", "bitwise_or", "bitwise_xor"), 0
)
#: The function that combines two terms in each kind of reduction.
COMBINERS = {"sum": "add", "product": "multiply", "max": "maximum", "min": "minimum"} | {
    kind: kind for kind in ("logical_and", "logical_or")
}


def parse_lambda(wcr: str) -> ast.Lambda:
    """The syntax tree of a `wcr`, which must be a lambda of two arguments."""
    function = ast.parse(wcr.strip(), mode="eval").body
    if not isinstance(function, ast.Lambda) or len(function.args.args) != 2:
        raise GraphError(f"wcr must be a lambda of two arguments, not {wcr!r}")
    return function


def plain(wcr: str) -> str:
    """A `wcr` as C++ can take it: without `np.` and `math.`, and with max and min for maximum and minimum."""
    text = re.sub(r"\b(?:np|numpy|math)\.", "", ast.unparse(parse_lambda(wcr)))
    return re.sub(r"\b(max|min)imum\(", r"\1(", text)


def kind_of(wcr: str) -> str:
    """The kind of reduction that a `wcr` is: a value of KINDS, or "custom"."""
    function = parse_lambda(plain(wcr))
    a, b = (argument.arg for argument in function.args.args)
    body = ast.unparse(function.body)
    return next((kind for form, kind in KINDS.items() if body in (form.format(a, b), form.format(b, a))), "custom")


def is_ordered(kind: str, dtype: np.dtype) -> bool:
    """Whether terms must be taken in index order.

    A user's function need not be associative. Floats' partial products may overflow, and then meet a zero.
    """
    return kind == "custom" or (kind == "product" and dtype.kind in "fc")


@library_node
class Reduce(Operation):
    """Combines the elements along `axes`, or all of them, starting from `identity` if there is one.

    `wcr` is the text of a lambda that combines two elements. `accumulate` starts from what the output holds. `name`
    labels the node, and `schedule` and `debuginfo` are DaCe's.
    """

    inputs, outputs = ("_in",), ("_out",)
    backends = EVERY_BACKEND
    dtypes = (*NUMBERS, BOOL)
    drops_unit_dimensions = False  # `axes` counts them

    wcr = LambdaProperty(default="lambda a, b: a", category="Semantics", desc="How two elements combine")
    axes = ListProperty(element_type=int, allow_none=True, category="Semantics", desc="The axes of the input's memlet")
    identity = NumberProperty(allow_none=True, category="Semantics", desc="The value to start from")
    accumulate = flag("Start from what the output holds")
    filled = flag("No reduced axis is empty, whatever its symbols are")

    def __init__(
        self,
        name: str,
        wcr: str = "lambda a, b: a",
        axes: Sequence[int] | None = None,
        identity: Any = None,
        schedule: dace.ScheduleType = dace.ScheduleType.Default,
        debuginfo: Any = None,
        *,
        accumulate: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(name, schedule=schedule, **kwargs)
        self.wcr, self.identity, self.accumulate, self.debuginfo = wcr, identity, accumulate, debuginfo
        self.axes = None if axes is None else [int(axis) for axis in np.atleast_1d(axes)]

    @property
    def kind(self) -> str:
        return kind_of(self.wcr)

    @property
    def function(self) -> str:
        return plain(self.wcr)

    @property
    def free_symbols(self) -> set[str]:
        function = parse_lambda(self.wcr)
        called = {id(node.func) for node in ast.walk(function) if isinstance(node, ast.Call)}
        called |= {id(node.value) for node in ast.walk(function) if isinstance(node, ast.Attribute)}
        names = {node.id for node in ast.walk(function) if isinstance(node, ast.Name) and id(node) not in called}
        names -= {argument.arg for argument in function.args.args}
        return names.union(symbols_in(self.identity), super().free_symbols)

    def reads_output(self) -> bool:
        return bool(self.accumulate)

    def folded_axes(self, operand: ArrayType) -> list[int]:
        """The axes that are reduced, in order and counted from 0."""
        rank = operand.ndim
        if self.axes is None:
            return list(range(rank))
        axes = sorted({axis % rank for axis in self.axes if -rank <= axis < rank})
        if len(axes) != len(self.axes):
            raise ShapeError(f"axes {self.axes} are not distinct axes of _in, of shape {show(operand.shape)}")
        return axes

    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        (operand,) = inputs
        self.check_dtype("_in", operand.dtype)
        if self.kind.startswith("bitwise") and operand.dtype.kind in "fc":
            raise GraphError(f"_in is {operand.dtype}, but {self.kind} needs integers")
        folded = self.folded_axes(operand)
        shape = tuple(size for axis, size in enumerate(operand.shape) if axis not in folded)
        return (ArrayType(shape, BOOL if self.kind.startswith("logical") else operand.dtype),)

    def accepts_output(self, expected: np.dtype, given: np.dtype) -> bool:
        common = np.result_type(expected, given)  # float64 for uint64 with a signed integer
        if common.kind in "fc" and (given.kind in "iu" or self.kind.startswith("bitwise")):
            return False
        return given in self.dtypes and np.can_cast(expected, given, "same_kind")

    def check_operands(self, windows: dict[str, Window]) -> None:
        check_fits("the identity", self.identity, np.result_type(windows["_in"].dtype, windows["_out"].dtype))

    def flops(self, *inputs: ArrayType) -> Size:
        return canonical(inputs[0].size) * REALS.get(inputs[0].dtype.kind, 0)

    def backward(self, inputs: Sequence[AnyTerm], outputs: Sequence[AnyTerm], g: AnyTerm) -> Iterator[Any]:
        """x̄ᵢ = ȳ for a sum, and ȳ conj(∏ xⱼ over j ≠ i) for a product. For max and min, the ties share ȳ equally."""
        (x,), axes = inputs, self.folded_axes(inputs[0].value.type)
        kept = tuple(1 if axis in axes else extent for axis, extent in enumerate(x.shape))
        g, y = g.reshape(kept), outputs[0].reshape(kept)
        if self.kind == "product":
            g = g * _products_of_the_others(x, axes, 1 if self.identity is None else self.identity).conj()
        elif self.kind in ("max", "min"):
            hits = x.equals(y)
            ties = hits.astype(g.dtype).sum(axes)
            ties = ties if self.identity is None else ties + y.equals(y.like(self.identity))
            # Nothing ties with NaN, and 0 / 0 spreads it.
            g = (hits | y.map("isnan")).where(g * ties.map("minimum", 1) / ties)
        elif self.kind != "sum":
            raise GradientError(f"{self.describe()} has no derivative, because {self.function!r} has no rule")
        yield x, g.broadcast_to(x.shape)

    def batched(self, *operands: Batched) -> Sequence[Value]:
        return self.replace(axes=[axis + 1 for axis in self.folded_axes(operands[0].entry)])(operands[0].value)

    def loop_nest(self, *inputs: ArrayType) -> LoopNest:
        return LoopNest("reduce", inputs[0].size)

    def iteration_space(self, *inputs: ArrayType) -> IterationSpace:
        """The kept axes, followed by the reduced ones if their partial results can be combined."""
        (operand,), folded = inputs, self.folded_axes(inputs[0])
        repeats_harmlessly = self.kind in ("max", "min") or self.identity in (None, NEUTRAL.get(self.kind))
        order = [axis for axis in range(operand.ndim) if axis not in folded]
        kept, order = len(order), order + folded * (repeats_harmlessly and not is_ordered(self.kind, operand.dtype))
        axes = tuple(order.index(axis) if axis in order else None for axis in range(operand.ndim))
        extents, reduced = tuple(operand.shape[axis] for axis in order), frozenset(range(kept, len(order)))
        combine = COMBINERS.get(self.kind, self.kind)
        return IterationSpace(axis_names(order), extents, [axes], [tuple(range(kept))], reduced, combine)

    @property
    def mnemonic(self) -> str:
        return "reduce" if self.kind == "custom" else self.kind

    def attributes(self) -> dict[str, Any]:
        return {name: x for name, x in super().attributes().items() if name != "wcr" or self.kind == "custom"}


def _products_of_the_others(x: AnyTerm, axes: list[int], start: Any) -> AnyTerm:
    """For each element, the product of those before it and those after it.

    There is no division, so zeros are exact in every derivative.
    """
    order = axes + [axis for axis in range(len(x.shape)) if axis not in axes]
    moved = x.permuted(order)
    count, rest = math.prod(moved.shape[: len(axes)]), moved.shape[len(axes) :]
    so_far, factor = (type(x)(Value(ArrayType(rest, x.dtype))) for _ in range(2))
    body = Function((so_far.value, factor.value), ((so_far * factor).value, so_far.value))
    before, after = (
        type(x)(apply(Scan(body, count, 1, 1, back), x.like(first, rest).value, moved.reshape((count, *rest)).value)[1])
        for back, first in ((False, start), (True, 1))
    )
    return (before * after).reshape(moved.shape).permuted([order.index(axis) for axis in range(len(order))])
