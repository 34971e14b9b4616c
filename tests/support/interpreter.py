"""Runs a value graph in NumPy, so that many programs can be tested without a compiler. It knows only some nodes."""

import numpy as np
import scipy.special
from interpreted_nodes import primitive

import lingraph as lg
from lingraph.core.properties import as_number
from lingraph.core.structure import Assume, Blank, Cond, Let, Scan, Update, View, While
from lingraph.core.values import ArrayType, Function, Value
from lingraph.frontend.glue import finisher
from lingraph.frontend.jit import Compiled
from lingraph.frontend.trace_cache import TraceCache
from lingraph.library_nodes.base import Primitive
from lingraph.library_nodes.callback import Callback
from lingraph.library_nodes.cumsum import Cumsum
from lingraph.library_nodes.elementwise import Elementwise
from lingraph.library_nodes.nonzero import Nonzero
from lingraph.library_nodes.reduce import COMBINERS, Reduce
from lingraph.library_nodes.routine import ROUTINES, Routine
from lingraph.library_nodes.scatter import Scatter
from lingraph.library_nodes.unrolled import Unrolled
from lingraph.runtime.callbacks import _running


def interpreted(function, after="vectorize", **options):
    """As `lg.jit(function)`, with the graph that a pass gives."""
    cache = TraceCache(lg.jit(function, **options).source)

    def make(lowered, _):
        graph, trace = lowered.stages.after(after), lowered.trace

        def program(*arrays):
            pairs = (x for shape, a in zip(trace.signature.shapes, arrays) for x in zip(shape, np.shape(a)))  # noqa: B905
            with np.errstate(all="ignore"):
                results = run(graph, [np.array(x) for x in arrays], {str(name): n for name, n in pairs})
            count = len(results) - len(trace.effects.in_place)
            for leaf, result in zip(trace.effects.in_place, results[count:], strict=True):
                arrays[leaf][...] = result
            return [np.array(x, ndmin=1) for x in results[:count]]

        return Compiled(program, trace.constants, trace.effects, finisher(lowered.call, trace), None)

    def call(*args):
        taken_apart, compiled = cache.get(cache.call(args, {}), make)
        return compiled(taken_apart)

    call.cache, call.cache_info = cache, cache.info
    return call


def run(function, arguments, symbols):
    known = dict(zip(function.parameters, arguments, strict=True))
    for step in function.steps:
        types = [([size(n, symbols) for n in x.shape], x.dtype) for x in step.outputs]
        node, inputs = step.operation, [known[x] for x in step.inputs]
        is_primitive = isinstance(node, Primitive)
        results = primitive(node, step, inputs, types) if is_primitive else outputs(node, inputs, types, symbols)
        for value, result, (shape, dtype) in zip(step.outputs, results, types, strict=True):
            known[value] = np.broadcast_to(
                np.asarray(result if dtype.kind == "c" else np.real(result)).astype(dtype), shape
            )
    return [known[x] for x in function.results]


def size(expression, symbols):
    free = getattr(expression, "free_symbols", ())
    return int(expression.xreplace({x: symbols[x.name] for x in free})) if free else expression


def positions(layout, array, symbols):
    grids = np.indices([size(n, symbols) for n in layout.shape])
    found = np.tensordot([size(n, symbols) for n in layout.strides], grids, 1).astype(int) + size(
        layout.offset, symbols
    )
    assert ((found >= 0) & (found < array.size)).all(), "a view reaches outside its array"
    return found


def outputs(node, inputs, types, symbols):
    match node:
        case View(layout):
            return [inputs[0].ravel()[positions(layout, inputs[0], symbols)]]
        case Update(layout):
            flat = inputs[0].flatten()
            flat[positions(layout, flat, symbols)] = inputs[1]
            return [flat.reshape(inputs[0].shape)]
        case Blank() | Assume():
            return inputs or [77]
        case Cond():
            return run(node.if_true if inputs[0] else node.if_false, inputs[1:], symbols)
        case Let(names, body):
            return run(body, inputs[len(names) :], symbols | dict(zip(names, map(int, inputs), strict=False)))
        case While(condition, body):
            while run(condition, inputs, symbols)[0]:
                inputs[: len(types)] = run(body, inputs, symbols)
            return inputs[: len(types)]
        case Scan():
            return scan(node, inputs, types, symbols)
        case Scatter():
            result = inputs[0].copy()
            np.add.at(result, *inputs[1:]) if node.add else np.put(result, *inputs[1:])
            return [result]
        case Nonzero():
            found = np.flatnonzero(inputs[0])
            return [np.pad(found, (0, len(inputs[0]) - len(found)), constant_values=-77), len(found)]
        case Routine():
            return [ROUTINES[node.function](inputs[0], node.length, node.ranks, 1)]
        case Callback():
            arrays = [np.zeros(shape or 1, dtype) for shape, dtype in types[1:]]
            callbacks, memory = _running.get()
            callbacks[node.number](memory, *map(np.atleast_1d, inputs[1:]), *arrays)
            return [True, *(x.reshape(shape) for x, (shape, _) in zip(arrays, types[1:], strict=True))]
        case Cumsum():
            return [inputs[0].cumsum(1)]
        case Unrolled():
            parameters = tuple(Value(ArrayType(x.shape, x.dtype)) for x in inputs)
            return run(
                Function(parameters, node.replace(batch=types[0][0][: len(node.batch)]).lowered(*parameters)),
                inputs,
                symbols,
            )
        case Reduce():
            return [getattr(np, COMBINERS[node.kind]).reduce(inputs[0], node.axes and tuple(node.axes))]
    assert isinstance(node, Elementwise), node
    return [elementwise(node, inputs, types[0][0], symbols)]


def scan(loop, inputs, types, symbols):
    a, b = loop.carries, loop.carries + loop.sliced
    carries, stacks = inputs[:a], [np.zeros(*type_) for type_ in types[a:]]
    for i in range(size(loop.length, symbols))[:: -1 if loop.reverse else 1]:
        inner = symbols | {loop.counter: size(loop.first, symbols) + i}
        results = run(loop.body, [*carries, *(x[i] for x in inputs[a:b]), *inputs[b:]], inner)
        carries = results[:a]
        for stack, row in zip(stacks, results[a:], strict=True):
            stack[i] = row
    return [*carries, *stacks]


def elementwise(node, inputs, shape, symbols):
    (line,) = node.lines
    match line.function:
        case "literal":
            return size(as_number(", ".join(line.arguments)), symbols)
        case "iota":
            return np.indices(shape)[int(line.arguments[0])]
        case "index" if ((inputs[0] < -inputs[1]) | (inputs[0] >= inputs[1])).any():
            raise IndexError(node.origin)
        case "index":
            return inputs[0] % inputs[1]
        case "take":
            assert (inputs[1] >= 0).all()
            return inputs[0][inputs[1]]
        case "length":
            return np.sqrt(inputs[0])
        case "promise" if not inputs[1].all():
            raise ValueError(node.origin)
        case "promise" | "cast" | "exact" | "stop_gradient":
            return inputs[0]
        case "plus_product":
            return inputs[0] + inputs[1] * inputs[2]
    if line.function == "trigamma":
        return scipy.special.polygamma(1, *inputs)
    return (getattr(np, line.function, None) or getattr(scipy.special, line.function))(*inputs)
