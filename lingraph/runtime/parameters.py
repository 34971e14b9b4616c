"""What a graph takes, and the checks on a single argument."""

import numbers
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import dace
import numpy as np

from lingraph.core.errors import GraphError
from lingraph.core.sizes import Shape, Size, as_size, canonical
from lingraph.library_nodes.lowering.wiring import is_read
from lingraph.runtime.cuda import device


def require_dense(value: Any, name: str) -> None:
    """Raises TypeError for a masked or sparse array, with the remedy."""
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array, whose mask would be ignored; pass its .filled(...)")
    if type(value).__module__.startswith("scipy.sparse"):
        raise TypeError(f"{name} must be a dense array, but is sparse; pass its .toarray()")


@dataclass(frozen=True)
class Number:
    """A parameter that is a scalar or a symbol."""

    name: str
    dtype: np.dtype

    def convert(self, value: Any) -> np.ndarray:
        if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
            value = value.item()
        kind = {"b": numbers.Integral, "i": numbers.Integral, "u": numbers.Integral, "f": numbers.Real}
        if not isinstance(value, kind.get(self.dtype.kind, numbers.Complex)):
            raise TypeError(f"{self.name} must be a number of type {self.dtype}, not {type(value).__name__}")
        try:
            return np.array(value, self.dtype)
        except OverflowError:
            raise ValueError(f"{self.name} is {value}, which {self.dtype} can't hold") from None


@dataclass(frozen=True)
class Array:
    """A parameter that is an array: its dtype and layout, and the checks on its argument."""

    name: str
    dtype: np.dtype
    shape: Shape
    #: In elements.
    strides: Shape
    written: bool

    @property
    def is_result(self) -> bool:
        return self.name.startswith("__return")

    def convert(self, value: Any) -> Any:
        """`value` as an array of the right dtype and rank, in whatever layout it has."""
        require_dense(value, self.name)
        if device.is_gpu_array(value):
            raise TypeError(
                f'{self.name} is in GPU memory, but the graph has it on the CPU; use target="cuda", or copy it'
            )
        if self.written and not isinstance(value, np.ndarray):
            raise TypeError(f"{self.name} is written, so it must be a NumPy array, not {type(value).__name__}")
        array = value if type(value) is np.ndarray else self._from_array_like(value)
        return self._checked(array, array.flags.writeable)

    def _checked(self, array: Any, is_writeable: bool) -> Any:
        if array.dtype.newbyteorder("=") != self.dtype:
            raise TypeError(f"{self.name} must have dtype {self.dtype}, not {array.dtype}")
        if self.written and not is_writeable:
            raise ValueError(f"{self.name} is written, but the array given for it is read-only")
        return array.reshape(1) if array.ndim == 0 and self.shape == (1,) else array

    def is_usable(self, array: Any) -> bool:
        """Whether the code can take its elements where they are."""
        return bool(array.flags.aligned and array.dtype.isnative)

    def empty(self, shape: tuple[int, ...], strides: list[int] | None, length: int) -> Callable[[], Any]:
        """How to allocate this array, in C order or with strides in bytes that reach over `length` elements."""
        if strides is None:
            return partial(np.empty, shape, self.dtype)
        return lambda: np.ndarray(shape, self.dtype, np.empty(length, self.dtype), strides=strides)

    def assign(self, target: Any, source: Any) -> None:
        target[...] = source

    def _from_array_like(self, value: Any) -> np.ndarray:
        try:
            array = np.asarray(value)
        except (TypeError, ValueError) as error:
            raise TypeError(f"{self.name} can't be read as an array: {error}") from None
        if array.dtype.kind not in "biufc":
            raise TypeError(f"{self.name} must be a dense array of {self.dtype}, not {type(value).__name__}")
        # Python's numbers have no dtype of their own.
        if isinstance(value, list | tuple | int | float | complex) and np.can_cast(
            array.dtype, self.dtype, "same_kind"
        ):
            try:
                return np.array(value, self.dtype)
            except OverflowError as error:
                raise ValueError(f"{self.name} holds a number out of range: {error}") from None
        return array


class GpuArray(Array):
    """An array parameter in GPU memory. A NumPy argument is copied there, and back if it is written."""

    def convert(self, value: Any) -> Any:
        if not device.is_gpu_array(value):
            return super().convert(value)
        array = device.as_cupy(value, self.name)
        interface = getattr(value, "__cuda_array_interface__", None) if self.written and array is not value else None
        return self._checked(array, not (interface and interface["data"][1]))

    def is_usable(self, array: Any) -> bool:
        return not isinstance(array, np.ndarray) and array.data.ptr % array.itemsize == 0 and array.dtype.isnative

    def empty(self, shape: tuple[int, ...], strides: list[int] | None, length: int) -> Callable[[], Any]:
        xp = device.cupy()
        if strides is None:
            return partial(xp.empty, shape, self.dtype)
        return lambda: xp.ndarray(shape, self.dtype, xp.empty(length, self.dtype).data, tuple(strides))

    def assign(self, target: Any, source: Any) -> None:
        if isinstance(source, np.ndarray):
            source = device.cupy().asarray(source.astype(self.dtype, copy=False))
        target[...] = device.to_host(source) if isinstance(target, np.ndarray) else source


def parameters_of(sdfg: dace.SDFG, target: str = "cpu") -> dict[str, Array | Number]:
    """The graph's arrays, scalars and symbols that a call can pass, by name."""
    written = _written(sdfg)
    found: dict[str, Array | Number] = {name: Number(name, _dtype(name, dtype)) for name, dtype in sdfg.symbols.items()}
    for name, array in sdfg.arrays.items():
        if array.transient or name in sdfg.constants:
            continue
        if isinstance(array, dace.data.Scalar):
            if array.storage == dace.StorageType.GPU_Global:
                raise GraphError(f"the scalar {name} is in GPU memory; make it an array of shape (1,)")
            if name in written and not is_read(sdfg, name):
                raise GraphError(
                    f"the scalar {name} is passed by value, so its result would be lost; make it an array of shape (1,)"
                )
            found[name] = Number(name, _dtype(name, array.dtype))
        elif type(array) is dace.data.Array:
            shape, strides = (
                tuple(as_size(size, sdfg.constants) for size in sizes) for sizes in (array.shape, array.strides)
            )
            kind = GpuArray if target == "cuda" or array.storage == dace.StorageType.GPU_Global else Array
            found[name] = kind(name, _dtype(name, array.dtype), shape, strides, name in written)
        else:
            raise GraphError(
                f"the argument {name} is a {type(array).__name__}, but only numbers and arrays can be passed"
            )
    return found


class Temporary(NamedTuple):
    """An array that the compiled code allocates."""

    name: str
    #: In elements, and in terms of the graph's own symbols as far as that goes.
    size: Size
    element_bytes: int


def temporaries_of(sdfg: dace.SDFG) -> Iterator[Temporary]:
    """The transient arrays of a graph and of its nested graphs, with their sizes."""
    for name, array in sdfg.arrays.items():
        if array.transient and type(array) is dace.data.Array and not isinstance(array.dtype, dace.opaque):
            yield Temporary(name, canonical(as_size(array.total_size, sdfg.constants)), array.dtype.bytes)
    for node in (node for state in sdfg.states() for node in state.nodes() if isinstance(node, dace.nodes.NestedSDFG)):
        outer = {canonical(dace.symbol(name)): canonical(value) for name, value in node.symbol_mapping.items()}
        yield from (inner._replace(size=inner.size.xreplace(outer)) for inner in temporaries_of(node.sdfg))


def _dtype(name: str, dtype: dace.typeclass) -> np.dtype:
    if type(dtype) is not dace.typeclass:
        raise GraphError(
            f"the argument {name} is a {type(dtype).__name__}, but only numbers and arrays of them can be passed"
        )
    result: np.dtype = dtype.as_numpy_dtype()
    return result


def _written(sdfg: dace.SDFG) -> set[str]:
    names = set()
    for state in sdfg.states():
        for node in state.data_nodes():
            # What a reference points to may be written through it.
            is_pointed_to = any(state.memlet_path(edge)[-1].dst_conn == "set" for edge in state.out_edges(node))
            if is_pointed_to or any(not edge.data.is_empty() for edge in state.in_edges(node)):
                names.add(node.data)
    return names
