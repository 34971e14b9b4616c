"""The base class of lingraph's library nodes."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, ClassVar, Self, TypeAlias

import dace
import numpy as np
from dace.properties import DictProperty, Property, make_properties

from lingraph.core.batching import Batched
from lingraph.core.configuration import Configuration
from lingraph.core.errors import GradientError, GraphError, ShapeError
from lingraph.core.iteration import IterationSpace, LoopNest, Piece
from lingraph.core.sizes import Shape, Size, canonical, nominal, same_shape, show
from lingraph.core.values import INEXACT, ArrayType, Op, Value, apply
from lingraph.core.window import Window

#: The version of the nodes' saved properties. Raise it when one changes its meaning, and migrate the older ones.
FORMAT = 1
EVERY_BACKEND = "cpu", "cuda"

#: Stands for a Term in the derivative rules of the nodes that Terms are built from, and which can't import them.
AnyTerm: TypeAlias = Any

_attribution: ContextVar[Mapping[str, Any]] = ContextVar("attribution", default=MappingProxyType({}))


@contextmanager
def attributed(**settings: Any) -> Iterator[None]:
    """The nodes of the steps that are made inside get these settings, unless they have their own.

    It passes the origin and implementation of a node on to the steps that replace it or differentiate it.
    """
    token = _attribution.set(settings)
    try:
        yield
    finally:
        _attribution.reset(token)


@make_properties
class Operation(dace.nodes.LibraryNode, Op):
    """A library node, which is also an operation of the value graph.

    Only `infer` is required. The checks on its memlets follow from it, and every pass gets what else it needs from a
    method here, which has a default or refuses by name.
    """

    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    dtypes: ClassVar[tuple[np.dtype, ...]] = INEXACT
    #: Connectors that may be left unwired.
    optional: ClassVar[tuple[str, ...]] = ("_res",)
    #: Outputs that may be the very same memory as an input, and that input.
    overwrites: ClassVar[Mapping[str, str]] = {}
    #: What outputs are known to be, by connector, in the words of `lg.assume`.
    structures: Mapping[str, str] = {}
    #: Whether an input's dimensions of extent 1 may be dropped to make it fit.
    drops_unit_dimensions: ClassVar[bool] = True
    #: The back ends that have code for it, of "cpu" and "cuda". With none, it is always `lowered`.
    backends: ClassVar[tuple[str, ...]] = ("cpu",)
    #: Outputs that the kernels would rather have in column-major order.
    column_major: ClassVar[tuple[str, ...]] = ()
    #: Whether it takes the settings of `attributed`.
    is_attributed: ClassVar[bool] = True

    version = Property(dtype=int, default=0, desc="The format that the node was made in")
    origin = Property(dtype=str, default="", desc="What errors call this node, if not its class and name")
    squeeze = Property(
        dtype=bool, default=False, desc="Drop as many dimensions of extent 1 as possible, as DaCe's nodes do"
    )
    keep = Property(dtype=bool, default=False, desc="The algebra's rules leave this node as it is")

    planned = DictProperty(key_type=str, value_type=str, desc="The planner's Configuration, made anew by each compile")
    pins = DictProperty(key_type=str, value_type=str, desc="Fields of its Configuration that the user has fixed")

    def __init__(self, name: str, *args: Any, **kwargs: Any) -> None:
        super().__init__(name, *args, inputs=dict.fromkeys(self.inputs), outputs=dict.fromkeys(self.outputs), **kwargs)
        self.version = FORMAT

    def pin(self, **settings: Any) -> Self:
        """Fixes settings of this node, whatever the planner and the autotuner would choose. See docs/tuning.md."""
        self.pins = self.pins | Configuration.of(settings).fields()
        return self

    @property
    def configuration(self) -> Configuration:
        return Configuration.of(self.planned | self.pins)

    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        """The type of each output. Raises ShapeError or GraphError for inputs that don't fit."""
        raise TypeError(f"{type(self).__name__} has no shape rule")

    def accumulators(self) -> Mapping[str, str]:
        """Maps each input that is added to an output to that output, from which it is read if it isn't wired."""
        return {}

    def accepts_output(self, expected: np.dtype, given: np.dtype) -> bool:
        """Whether a result of the `expected` dtype may be written to an array of the `given` one."""
        return expected == given

    def check_operands(self, windows: dict[str, Window]) -> None:
        """Raises GraphError for properties that don't suit operands which otherwise fit."""

    def reads_output(self) -> bool:
        """Whether the result depends on what an output held, other than through `accumulators`."""
        return False

    def __call__(self, *inputs: Value) -> tuple[Value, ...]:
        """Makes a step, and gives its outputs. The step holds a frozen copy of the node."""
        return apply(self, *inputs)

    def replace(self, **properties: Any) -> Self:
        """A copy with other properties. It isn't frozen."""
        node = copy.copy(self)
        node.__dict__.pop("_frozen_key", None)
        connectors = {"in_connectors": dict(self.in_connectors), "out_connectors": dict(self.out_connectors)}
        for name, value in (connectors | properties).items():
            setattr(node, name, value)
        return node

    def frozen(self) -> Self:
        if "_frozen_key" in vars(self):
            return self
        defaults = _attribution.get() if self.is_attributed else {}
        node = self.replace(**{name: value for name, value in defaults.items() if not getattr(self, name)})
        node._frozen_key = node.key()
        return node

    def __setattr__(self, name: str, value: Any) -> None:
        if "_frozen_key" in vars(self):
            raise AttributeError(f"{self.describe()} is part of a value graph, and can't be changed; use replace()")
        super().__setattr__(name, value)

    @property
    def is_rewritable(self) -> bool:
        """Whether the algebra may compute its results another way. Choosing an implementation forbids that."""
        return not self.keep and self.implementation in (None, "auto")

    @property
    def computed_outputs(self) -> tuple[str, ...]:
        """The outputs that it writes, without the status."""
        return tuple(name for name in self.outputs if name != "_res")

    def optional_outputs(self, used: Collection[str]) -> Collection[str]:
        """The outputs that may be left unwired, given which are `used`."""
        return self.optional

    def only_for(self, used: Collection[str]) -> Operation:
        """A version of the node that may skip the outputs that are not `used`."""
        return self

    def lowered(self, *inputs: Value) -> tuple[Value, ...] | None:
        """The outputs computed by simpler steps, or None if there are none. Derivatives and rewrites see only those."""
        return None

    def flops(self, *inputs: ArrayType) -> Size:
        """How many floating-point operations it takes, as a SymPy expression. By default, one for each element."""
        return canonical(self.loop_nest(*inputs).elements)

    def loop_nest(self, *inputs: ArrayType) -> LoopNest:
        """The loops that the cost model times the node as. By default, one pass over its largest operand."""
        return LoopNest("loop", max((x.size for x in (self.infer(*inputs)[0], *inputs)), key=nominal))

    def batched(self, *operands: Batched) -> Sequence[Value] | None:
        """The outputs for a whole batch, each with a leading batch axis. With None, `vmap` loops over the entries."""
        return None

    def iteration_space(self, *inputs: ArrayType) -> IterationSpace | None:
        """How a cluster may cut its work into blocks. With None, one worker does all of it."""
        return None

    def on_block(self, piece: Piece, *inputs: Value) -> Sequence[Value]:
        """The outputs for one block of its `iteration_space`, given those blocks of the inputs."""
        return self(*inputs)

    def backward(self, inputs: Any, outputs: Any, *gradients: Any) -> Any:
        """The derivative rule, on Terms. It gets a gradient or None for each output, and yields Gradients."""
        raise GradientError(f"{self.describe()} has no derivative")

    def tangent(self, inputs: Any, outputs: Any, tangents: Any) -> Sequence[AnyTerm] | None:
        """The outputs' tangents, from one or None for each input. With None, forward mode transposes `backward`."""
        return None

    def may_overwrite(self, output: str, source: str) -> bool:
        """Whether an output may be the very same memory as an input."""
        return self.overwrites.get(output) == source

    def reusable_inputs(self) -> Collection[int]:
        return [i for i, name in enumerate(self.inputs) if self.may_overwrite(self.outputs[0], name)]

    def settings(self) -> dict[str, Any]:
        """The properties that a subclass adds, which say what it computes, as JSON."""
        return {
            p.attr_name: p.to_json(value)
            for p, value in self.properties()
            if p.attr_name not in Operation.__properties__
        }

    def named(self, *names: str) -> dict[str, Any]:
        """The values of the named properties, as a dict."""
        return {name: getattr(self, name) for name in names}

    def key(self) -> tuple[Any, ...]:
        known: tuple[Any, ...] | None = vars(self).get("_frozen_key")
        return known or (type(self), self.implementation, self.keep, repr(self.settings()), *self.pins.items())

    def attributes(self) -> dict[str, Any]:
        shown = {*self.settings(), "implementation", "keep"}
        own = {p.attr_name: value for p, value in self.properties() if p.attr_name in shown and value != p.default}
        return own | self.configuration.fields()

    @property
    def title(self) -> str:
        """The node's name in a printed plan."""
        return str(self.name)

    def routine(self, *inputs: ArrayType) -> str:
        """The name that BLAS or LAPACK has for what it does, if any."""
        return ""

    def describe(self) -> str:
        """What errors call the node: its origin, or else its class and name."""
        return self.origin or f"{type(self).__name__} {self.name!r}"

    def check_dtype(self, connector: str, dtype: np.dtype) -> None:
        if dtype not in self.dtypes:
            raise GraphError(f"{connector} is {dtype}, but must be one of {', '.join(map(str, self.dtypes))}")

    def validate(self, sdfg: dace.SDFG, state: dace.SDFGState) -> None:
        self.windows(state)
        # DaCe goes on to refuse a connector without an edge, and an edge without a connector.
        for names, declared, wired in (
            (self.inputs, self.in_connectors, {edge.dst_conn for edge in state.in_edges(self)}),
            (self.outputs, self.out_connectors, {edge.src_conn for edge in state.out_edges(self)}),
        ):
            for name in names:
                if name in wired:
                    declared.setdefault(name, dace.typeclass(None))
                else:
                    declared.pop(name, None)

    def windows(self, state: dace.SDFGState) -> dict[str, Window]:
        """What each wired connector reads or writes, in the shape that the node gives it."""
        given: dict[str, Window] = {}
        try:
            given |= self._wired(state, self.inputs, [(e.dst_conn, e) for e in state.in_edges(self)])
            given |= self._wired(state, self.outputs, [(e.src_conn, e) for e in state.out_edges(self)])
            for name, output in self.accumulators().items():
                if output in given:
                    given[name] = given.get(name, given[output]).stretched(given[output].shape)
            if missing := [name for name in (*self.inputs, *self.outputs) if name not in (*given, *self.optional)]:
                raise GraphError(f"nothing is wired to {' and '.join(missing)}")
            fitted = self._fit(given)
            self.check_operands(fitted)
            return fitted
        except GraphError as error:
            memlets = "".join(f"\n  {name}: {w.edge.data}, {w.dtype} {show(w.shape)}" for name, w in given.items())
            raise type(error)(f"{self.describe()}: {error}{memlets}") from None

    @staticmethod
    def _wired(state: dace.SDFGState, names: tuple[str, ...], edges: list[tuple[str | None, Any]]) -> dict[str, Window]:
        windows = {}
        for connector, edge in edges:
            if edge.data.is_empty():  # only orders the nodes
                continue
            name = names[0] if connector is None and len(names) == 1 else connector
            if name is None or name not in names:
                raise GraphError(f"{edge.data} is wired to {connector}, but the connectors are {', '.join(names)}")
            if name in windows:
                raise GraphError(f"{name} has more than one memlet")
            path = state.memlet_path(edge)
            if isinstance(path[0].src, dace.nodes.CodeNode) and isinstance(path[-1].dst, dace.nodes.CodeNode):
                raise GraphError(f"{name} is wired straight to another node; put an access node between them")
            windows[name] = Window.of(state.sdfg, edge)
        return windows

    def _fit(self, given: dict[str, Window]) -> dict[str, Window]:
        """Fits the memlets to the node's shapes, by the most natural way of dropping dimensions of extent 1."""
        choices = [given[name].squeezings() if self.drops_unit_dimensions else [given[name]] for name in self.inputs]
        fits, errors = [], {}
        for reading in itertools.product(*choices):
            try:
                outputs = self._fit_outputs(given, self.infer(*(window.type for window in reading)))
            except ShapeError as error:
                errors[_oddness(reading)] = error
            else:
                fits.append(dict(zip(self.inputs, reading, strict=True)) | outputs)
        if not fits:
            raise errors[min(errors)]

        def rank(fit: dict[str, Window]) -> tuple[bool, tuple[int, ...]]:
            adds_one = not all(_only_drops(given[name], window.shape) for name, window in fit.items())
            return adds_one, (sum(len(w.shape) for w in fit.values()),) if self.squeeze else _oddness(fit.values())

        return fits[0] if len(fits) == 1 else min(fits, key=rank)

    def _fit_outputs(self, given: dict[str, Window], types: tuple[ArrayType, ...]) -> dict[str, Window]:
        fitted = {}
        for name, expected in zip(self.outputs, types, strict=True):
            if name not in given:
                continue
            if not self.accepts_output(expected.dtype, given[name].dtype):
                raise GraphError(f"{name} is {given[name].dtype}, but the result is {expected.dtype}")
            window = given[name].reshaped(expected.shape)
            if window is None:
                raise ShapeError(
                    f"{name} has shape {show(given[name].shape)}, but the result has {show(expected.shape)}"
                )
            fitted[name] = window
        return fitted


def _only_drops(window: Window, shape: Shape) -> bool:
    return any(same_shape(squeezed.shape, shape) for squeezed in window.squeezings())


def _oddness(windows: Iterable[Window]) -> tuple[int, int]:
    """Ranks a way of dropping dimensions of extent 1. NumPy's way is best: keep an array's own, and drop an index's."""
    extra = [window.shape.count(1) - sum(span.size == 1 for span in window.spans) for window in windows]
    return sum(max(-count, 0) for count in extra), sum(max(count, 0) for count in extra)
