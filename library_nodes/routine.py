"""Work that NumPy or SciPy does so well that compiled code calls them for it: Fourier transforms and long sorts."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy
from dace.properties import ListProperty, Property

from lingraph.core.batching import Batched
from lingraph.core.errors import GraphError
from lingraph.core.operation import Operation
from lingraph.core.sizes import Size, canonical, nominal
from lingraph.core.values import BOOL, INDEX, NUMBERS, ArrayType, Value
from lingraph.library_nodes.elementwise import iota
from lingraph.library_nodes.expansion import library_node
from lingraph.library_nodes.terms.term import Gradients, Term

#: Each takes an array, a transform's length, the ranks to select, and a number of threads. No transform is scaled.
ROUTINES: dict[str, Callable[[np.ndarray, int, list[int], int], np.ndarray]] = {
    "fft": lambda a, n, ranks, threads: scipy.fft.fft(a, workers=threads),
    "ifft": lambda a, n, ranks, threads: scipy.fft.ifft(a, norm="forward", workers=threads),
    "rfft": lambda a, n, ranks, threads: scipy.fft.rfft(a, workers=threads),
    "irfft": lambda a, n, ranks, threads: scipy.fft.irfft(a, n, norm="forward", workers=threads),
    "sort": lambda a, *_: np.sort(a),
    "argsort": lambda a, *_: np.argsort(a),
    "stable_argsort": lambda a, *_: np.argsort(a, stable=True),
    "select": lambda a, n, ranks, _: (np.partition(a, ranks) if len({*ranks}) == 1 else np.sort(a))[..., ranks],
}


@library_node
class Routine(Operation):
    """One of ROUTINES, along the last axis."""

    inputs, outputs = ("_in",), ("_out",)
    dtypes, drops_unit_dimensions, calls_python = (*NUMBERS, BOOL), False, True

    function = Property(dtype=str, default="fft", category="Semantics", desc="A key of ROUTINES")
    length = Property(dtype=int, default=0, category="Semantics", desc="The length of a transform")
    ranks = ListProperty(element_type=int, category="Semantics", desc="The positions of the sorted row to select")

    def __init__(self, name: str, function: str, length: int = 0, ranks: Sequence[int] = (), **kwargs: Any) -> None:
        super().__init__(name, **kwargs)
        self.function, self.length, self.ranks = function, length, list(ranks)

    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        if self.function not in ROUTINES:
            raise GraphError(f"{self.function!r} is not one of {', '.join(ROUTINES)}")
        (*batch, n), dtype = inputs[0].shape, inputs[0].dtype
        if self.function == "rfft":
            n, dtype = n // 2 + 1, np.result_type(dtype, 1j)
        elif self.function == "irfft":
            n, dtype = self.length, np.finfo(dtype).dtype
        elif self.function == "select":
            n = len(self.ranks)
        return (ArrayType((*batch, n), INDEX if self.function.endswith("argsort") else dtype),)

    def flops(self, *inputs: ArrayType) -> Size:
        return canonical(inputs[0].size) * 5 * math.ceil(math.log2(max(nominal(inputs[0].shape[-1]), 2)))

    @property
    def mnemonic(self) -> str:
        return str(self.function)

    def routine(self, *inputs: ArrayType) -> str:
        return f"callback to {'scipy.fft' if self.function.endswith('fft') else 'numpy'}"

    def batched(self, *operands: Batched) -> Sequence[Value]:
        return self(operands[0].value)

    def backward(self, inputs: Sequence[Term], outputs: Sequence[Term], g: Term) -> Gradients:
        """A transform is linear, so x̄ is its adjoint of ȳ. A sort sends each gradient back to where its element was."""
        (x,), n = inputs, self.length
        if self.function in ("fft", "ifft"):
            yield x, g.through(self.replace(function="fft" if self.function == "ifft" else "ifft"))
        elif self.function == "rfft":
            yield x, (g / _weights(g, n)).through(self.replace(function="irfft"))
        elif self.function == "irfft":
            yield x, g.through(self.replace(function="rfft")) * _weights(x, n)
        else:
            order, size = x.through(self.replace(function="stable_argsort")), x.shape[-1]
            starts = Term(iota(math.prod(x.shape[:-1]))).reshape((*x.shape[:-1], 1)) * size
            flat = x.reshape((x.value.type.size,))
            if self.function == "sort":
                yield flat.taken_back(order + starts, g)
            for i, rank in enumerate(self.ranks):
                yield flat.taken_back(order.columns(rank, rank + 1) + starts, g.columns(i, i + 1))


def _weights(half: Term, n: int) -> Term:
    """How many of a real signal's n frequencies each one in this half stands for."""
    k = Term(iota(half.shape[-1]))
    return (k.equals(0) | (k * 2).equals(n)).where(half.real.like(1), 2)
