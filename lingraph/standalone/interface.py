"""What an exported function takes and gives, whether it was traced or is a graph."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import dace
import numpy as np

from lingraph.core.errors import GraphError, TracingError
from lingraph.core.layout import Layout
from lingraph.core.sizes import Shape, Size
from lingraph.core.structure import view
from lingraph.core.values import Function, Value
from lingraph.frontend.call import Source
from lingraph.frontend.dynamic import groups_for
from lingraph.frontend.lowered import Lowered
from lingraph.runtime.binding import Signature
from lingraph.runtime.parameters import Array
from lingraph.transforms.emit.emitter import Argument, emit
from lingraph.transforms.options import Options
from lingraph.transforms.pipeline import Stages
from lingraph.transforms.sdfg.expand import planned, uses_gpu

NO_PYTHON = "which exported code can't do. Call it outside the function"


class Port(NamedTuple):
    """An array or number that the C function takes a pointer to, or one of its sizes."""

    #: Its names in the graph and for the user.
    name: str
    label: str
    dtype: np.dtype
    shape: Shape
    #: "argument", "updated", "result" or "size".
    role: str


class Interface(NamedTuple):
    """A graph that is ready to be lowered, and how its parameters meet those of the C function."""

    sdfg: dace.SDFG
    options: Options
    ports: list[Port]
    #: The values of the graph's parameters in the example call, but for its results.
    example: dict[str, Any]
    #: Those of them that are embedded.
    constants: Sequence[str] = ()
    #: Expressions in the sizes that must not be negative.
    conditions: Sequence[Size] = ()
    #: The greatest values of the symbols that data decides, where those are known.
    greatest: Mapping[str, Size] = {}
    #: The labels of the numbers whose values the trace needed, and which are therefore no parameters.
    fixed: Sequence[str] = ()


def of_function(source: Source, args: Sequence[Any], kwargs: dict[str, Any]) -> Interface:
    """Traces a function. Its results are the arrays that it returns, and then the attributes that it sets."""
    if kwargs:  # the order of the C parameters must not depend on how the example is spelt
        bound = inspect.signature(source.function).bind(*args, **kwargs)
        args, kwargs = bound.args, bound.kwargs
    call = source._replace(options=source.options.replace(target="")).call(args, kwargs)
    if call.target != "cpu":
        raise TypeError("exported code runs on the CPU, so its example arguments must be NumPy arrays")
    lowered = Lowered(call.with_needs(groups=tuple(groups_for(call).items()), no_callbacks=NO_PYTHON))
    call, trace, names = lowered.call, lowered.trace, lowered.names
    if (fixed := call.needs.why_fixed) or (call.views and source.dynamic_axes):
        raise TracingError(f"the function can't be exported with its dynamic_axes: {fixed or 'its arguments overlap'}")
    given, effects = trace.function, trace.effects
    count = len(given.results) - len(effects.copied) - len(effects.in_place)
    written = [*(leaf for leaf, _ in effects.copied), *effects.in_place]
    finals = dict(enumerate(given.parameters)) | dict(zip(written, given.results[count:], strict=True))
    results = [*_results(lowered, finals)]
    checks = [x for x in given.results[:count] if all(x is not value for _, value in results)]
    function = Function(given.parameters, (*(x for _, x in results), *checks, *given.results[count:]))

    # A number is passed as the graph passes it, and every array in C order.
    shapes = [*trace.signature.shapes, *(x.shape for x in trace.constants)]
    are_arrays = [*(kind.is_array for kind in call.kinds), *[True] * len(trace.constants)]
    layouts = (Layout.dense(shape) if is_array else None for shape, is_array in zip(shapes, are_arrays, strict=True))
    sdfg = emit(Stages(function, lowered.options).last, "exported", [*map(Argument, names, layouts)], written)
    ports = [
        Port(name, name, x.dtype, x.shape, "updated" if i in written else "argument")
        for i, (name, x) in enumerate(zip(names[: len(call.leaves)], given.parameters, strict=False))
    ]
    ports += (Port(f"__return_{i}", label, x.dtype, x.shape, "result") for i, (label, x) in enumerate(results))
    ports += (Port(x.name, str(group), np.dtype("int64"), (), "size") for x, group in trace.signature.groups.items())
    values = (np.array(x, order="C") for x in (*call.leaves, *trace.constants))
    example = {name: x.astype(p.dtype) for name, x, p in zip(names, values, given.parameters, strict=True)}
    example |= {x.name: np.array(value) for x, value in trace.signature.examples.items()}
    conditions, greatest = trace.signature.conditions, trace.signature.greatest
    constants, static = names[len(call.leaves) :], sorted(_label(call.source, x) for x in call.needs.static)
    return Interface(sdfg, lowered.options, ports, example, constants, conditions, greatest, static)


def _label(source: Source, path: Sequence[Any]) -> str:
    """The name of a part of an argument, whose path starts with the argument's position or keyword."""
    place, *rest = path
    return "_".join(map(str, [dict[Any, str](enumerate(source.parameter_names())).get(place, place), *rest]))


def _results(lowered: Lowered, finals: Mapping[int, Value]) -> Iterator[tuple[str, Value]]:
    """Each result with its label. `finals` are the arguments as the function leaves them."""
    trace, call = lowered.trace, lowered.call

    def values(kind: str, key: Any) -> list[Value]:
        match kind:
            case "result" | "number":
                return [trace.function.results[key]]
            case "leaf":
                return [finals[key]]
            case "view":
                return [view(base, key[1]) for base in values(*key[0])]
            case "list":
                return [x for stack in key[1] for x in values(*stack)]
            case "container":
                return []
        raise TracingError(
            "an exported function can't return an array whose size depends on data. "
            "Return one of a fixed size, such as the mask, or a result of np.where"
        )

    returned = ("_".join(map(str, ["result", *path])) for path in trace.tree.paths())
    stored = (f"new_{_label(call.source, [*owner, *rest])}" for owner, *rest in trace.effects.stores.paths())  # type: ignore[misc]
    for label, pick in zip(itertools.chain(returned, stored), trace.effects.picks, strict=True):
        yield from ((label, value) for value in values(*pick))


def of_graph(sdfg: dace.SDFG, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Interface:
    """A graph's arrays and scalars go in the order of its `arg_names`, and those that it doesn't list after them."""
    if uses_gpu(sdfg):
        raise GraphError(f"{sdfg.name} uses the GPU, and exported code runs on the CPU")
    signature = Signature(sdfg, "cpu")
    needed = sorted(sdfg.free_symbols - sdfg.constants.keys())  # so sizes come in alphabetical order
    values = signature.bind(args, kwargs, needed).values
    ports = []
    for name in dict.fromkeys([*sdfg.arg_names, *sdfg.arrays, *needed]):
        if isinstance(x := signature.parameters.get(name), Array):
            if not Layout(x.shape, x.strides).is_dense:
                raise GraphError(f"{name} has the strides {x.strides}, and exported code takes arrays in C order")
            role = "result" if x.is_result else "updated" if x.written else "argument"
            ports.append(Port(name, name.replace("__return", "result"), x.dtype, x.shape, role))
        elif x and (name in needed or name in sdfg.arrays):
            ports.append(
                Port(name, name, x.dtype, (), "size" if name in needed and x.dtype.kind in "iu" else "argument")
            )
    ports.sort(key=lambda port: {"result": 1, "size": 2}.get(port.role, 0))
    example = {x.name: np.array(values[x.name]) for x in ports if x.role != "result"}
    options = Options(hints={x.name: max(int(values[x.name]), 1) for x in ports if x.role == "size"}, sizes_vary=True)
    conditions = [side for x in ports for side in x.shape if not isinstance(side, int)]
    return Interface(planned(sdfg, options), options, ports, example, conditions=[*dict.fromkeys(conditions)])
