"""The standard operations, graphs of one node, and arguments that any of them can work on."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import dace
import numpy as np
import scipy.linalg
from dace.sdfg.state import LoopRegion

from lingraph import library_nodes as nodes
from lingraph.core.arguments import require_every_size
from lingraph.core.layout import Layout
from lingraph.core.operation import Operation
from lingraph.core.sizes import Size
from lingraph.core.values import ArrayType
from lingraph.library_nodes.elementwise import Elementwise
from lingraph.library_nodes.slogdet import LuSlogdet
from lingraph.runtime.cuda import device
from lingraph.runtime.parameters import Array, parameters_of
from lingraph.runtime.symbols import evaluate
from lingraph.transforms.emit.emitter import Emitter

la = np.linalg


class Sample(NamedTuple):
    """An operation that the tools can time: how to make its node and its inputs, and NumPy's equivalent."""

    #: Makes the node, for a dtype.
    node: Callable[[np.dtype], Operation]
    #: Each input's rows and columns, as "m", "n" or "1". "p" stands for pivots.
    shapes: str
    numpy: Callable[..., Any] | None = None
    #: Whether m is 1 unless it is given, instead of n.
    is_narrow: bool = False

    def inputs(self, batch: Sequence[Size], m: Size, n: Size, dtype: np.dtype) -> list[ArrayType]:
        sizes = {"m": m, "n": n, "1": 1}
        return [
            ArrayType((*batch, n), np.dtype("int32"))
            if shape == "p"
            else ArrayType((*batch, *map(sizes.get, shape)), dtype)
            for shape in self.shapes.split()
        ]


def _plain(kind: Callable[..., Operation], **settings: Any) -> Callable[[np.dtype], Operation]:
    return lambda dtype: kind(kind.__name__.lower()).replace(**settings)


SAMPLES = {
    "matmul": Sample(_plain(nodes.MatMul), "mn nn", np.matmul),
    "matvec": Sample(_plain(nodes.MatMul), "mn n1", np.matmul),
    "syrk": Sample(_plain(nodes.Syrk), "mn", lambda a: a @ a.mT),
    "solve": Sample(_plain(nodes.Solve), "nn nm", la.solve, True),
    "inv": Sample(_plain(nodes.Inv), "nn", la.inv),
    "cholesky": Sample(_plain(nodes.Cholesky), "nn", la.cholesky),
    "slogdet": Sample(_plain(nodes.Slogdet), "nn", la.slogdet),
    "trsm": Sample(
        _plain(nodes.Trsm), "nn nm", functools.partial(scipy.linalg.solve_triangular, lower=True, check_finite=False)
    ),
    "getrf": Sample(_plain(nodes.Getrf), "mn"),
    "getrs": Sample(_plain(nodes.Getrs), "nn nm p"),
    "getri": Sample(_plain(nodes.Getri), "nn p"),
    "potrs": Sample(_plain(nodes.Potrs), "nn nm"),
    "lu_slogdet": Sample(_plain(LuSlogdet), "nn p"),
    "qr": Sample(_plain(nodes.Qr), "mn", la.qr),
    "qr_r": Sample(_plain(nodes.Qr, vectors=False), "mn", functools.partial(la.qr, mode="r")),
    "eigh": Sample(_plain(nodes.Eigh), "nn", la.eigh),
    "eigvalsh": Sample(_plain(nodes.Eigh, vectors=False), "nn", la.eigvalsh),
    "svd": Sample(_plain(nodes.Svd), "mn", functools.partial(la.svd, full_matrices=False)),
    "svdvals": Sample(_plain(nodes.Svd, vectors=False), "mn", la.svdvals),
    "transpose": Sample(_plain(nodes.Transpose), "mn", lambda a: a.mT.copy()),
    "sum": Sample(_plain(nodes.Reduce, wcr="lambda a, b: a + b", axes=[-1]), "mn", lambda a: a.sum(-1)),
    "add": Sample(lambda dtype: Elementwise("add", f"t0: {dtype} = add(_x0, _x1)"), "mn mn", np.add),
}


def graph_of(node: Operation, inputs: Sequence[ArrayType], repeated: bool = False) -> dace.SDFG:
    """A graph of just this node, whose arrays are named as its connectors without the underscore.

    If `repeated`, the node runs as often as the symbol `repeats` says.
    """
    emitter = Emitter(sdfg := dace.SDFG("sample"))
    places = {
        name: emitter.storage.declare(name[1:], type_.dtype, Layout.dense(type_.shape))
        for name, type_ in zip(node.inputs + node.outputs, (*inputs, *node.infer(*inputs)), strict=True)
        if name in node.inputs + node.computed_outputs
    }
    if repeated:
        sdfg.symbols.update(repeats=dace.int64, trip=dace.int64)
        loop = emitter.append(LoopRegion("again", "trip < repeats", "trip", "trip = 0", "trip = trip + 1"))
        emitter.region, emitter.last = loop, loop.add_state(is_start_block=True)
        # Without this fence, the compiler would see that one trip is enough.
        emitter.last.add_tasklet(
            "barrier", {}, {}, 'asm volatile("" ::: "memory");', dace.Language.CPP, side_effects=True
        )
    emitter.run(node, [places[name] for name in node.inputs], [places.get(name) for name in node.outputs])
    return sdfg


def example(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """A sample input.

    Square matrices are positive definite, with benign triangles. int32 vectors are trivial pivots.
    """
    if dtype.kind not in "fc":
        return np.broadcast_to(np.arange(1, shape[-1] + 1) if dtype == np.int32 else 0, shape).astype(dtype, "C")
    rng = np.random.default_rng(shape)
    a = rng.random(shape) - 0.5
    a = a + 1j * (rng.random(shape) - 0.5) if dtype.kind == "c" else a
    if len(shape) > 1 and shape[-1] == shape[-2] > 0:
        a = (a + a.conj().mT) / (2 * shape[-1] ** 0.5) + np.diag(np.linspace(2, 3, shape[-1]))
    return np.ascontiguousarray(a, dtype)


def example_arguments(sdfg: dace.SDFG, sizes: Mapping[str, int], on_gpu: bool = False) -> dict[str, Any]:
    """Sample inputs for all of a graph's parameters. A symbol without a size is refused, and a scalar is 1."""
    require_every_size(sizes, sdfg)
    arguments: dict[str, Any] = {}
    for name, parameter in parameters_of(sdfg).items():
        if not isinstance(parameter, Array):
            arguments |= {name: sizes.get(name, 1)} if name in sdfg.free_symbols or name in sdfg.arrays else {}
        elif not parameter.is_result:
            array = example(tuple(evaluate(size, sizes) for size in parameter.shape), parameter.dtype)
            arguments[name] = device.cupy().asarray(array) if on_gpu else array
    return arguments
