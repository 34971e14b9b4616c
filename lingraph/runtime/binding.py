"""Checks the arguments of one call, and puts them into the form that the compiled code needs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import dace
import numpy as np

from lingraph.core.layout import Layout
from lingraph.core.sizes import Shape, is_fixed, show, symbols_in
from lingraph.runtime.cuda import device
from lingraph.runtime.parameters import Array, Number, Temporary, parameters_of
from lingraph.runtime.symbols import Equation, evaluate, infer


@dataclass
class Binding:
    """The arguments of one call, checked and matched with the graph's parameters."""

    #: What the caller passed, by name.
    given: dict[str, Any]
    #: An array for everything the code takes, 0-d for a number.
    values: dict[str, np.ndarray] = field(default_factory=dict)
    #: How to allocate each result that the caller didn't pass.
    makers: dict[str, Callable[[], np.ndarray]] = field(default_factory=dict)
    #: The caller's arrays that the code writes through a copy.
    copied_back: dict[str, np.ndarray] = field(default_factory=dict)


class Signature:
    """A graph's parameters, and the rules by which a call's arguments are checked against them."""

    def __init__(self, sdfg: dace.SDFG, target: str) -> None:
        self.name = sdfg.name
        #: The temporaries that the compiled code allocates. Empty until it is built.
        self.temporaries: list[Temporary] = []
        self.parameters = parameters_of(sdfg, target)
        self.positional = list(sdfg.arg_names)
        self.constants: dict[str, Any] = {name: value for name, value in sdfg.constants.items() if np.isscalar(value)}
        self.arrays = {name: p for name, p in self.parameters.items() if isinstance(p, Array)}
        sizes = {str(symbol) for array in sdfg.arrays.values() for symbol in array.free_symbols}
        scalars = (name for name, x in sdfg.arrays.items() if isinstance(x, dace.data.Scalar) and x.dtype == dace.int64)
        #: The 64-bit integer arguments that size no array, so that no check depends on their values.
        self.integers = {*scalars} - sizes
        self.results = sorted(
            (name for name, p in self.arrays.items() if p.is_result), key=lambda name: (len(name), name)
        )

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], needed: list[str]) -> Binding:
        """Checks and converts a call's arguments, and infers the symbols from their shapes."""
        binding = Binding(self._by_name(args, kwargs))
        arrays = {name: p.convert(binding.given[name]) for name, p in self.arrays.items() if name in binding.given}
        for name, value in binding.given.items():
            if name in self.constants:
                if not np.array_equal(value, self.constants[name]):
                    raise ValueError(
                        f"{name} is specialised to {self.constants[name]} in this graph, so it can't be {value!r}"
                    )
            elif name not in arrays:
                binding.values[name] = self.parameters[name].convert(value)
        symbols = self._symbols(arrays, binding.values, needed)
        self._check_temporaries(symbols)

        for name, parameter in self.arrays.items():
            shape, strides = (
                tuple(evaluate(size, symbols) for size in sizes) for sizes in (parameter.shape, parameter.strides)
            )
            if min(shape) < 0:
                raise ValueError(f"the symbols give {name} the shape {shape}")
            self._check_index_range(name, math.prod(shape), symbols_in(*parameter.shape))
            make = _allocator(parameter, shape, strides)
            if name not in arrays:
                binding.makers[name], binding.values[name] = make, make()
            elif (
                parameter.is_usable(arrays[name])
                and _has_strides(arrays[name], strides)
                and not self._is_disturbed(name, arrays)
            ):
                binding.values[name] = arrays[name]
            else:
                binding.values[name] = make()
                parameter.assign(binding.values[name], arrays[name])
                if parameter.written:
                    binding.copied_back[name] = arrays[name]
        self._check_outputs_are_apart(arrays)
        return binding

    def _by_name(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        takes = f"{self.name} takes {', '.join(name for name in self.parameters if name not in self.results)}"
        if len(args) > len(self.positional):
            raise TypeError(f"{takes}; pass {'the rest' if self.positional else 'them'} by name")
        given = dict(zip(self.positional, args, strict=False))
        if twice := sorted(given.keys() & kwargs.keys()):
            raise TypeError(f"{twice[0]} was passed both by position and by name")
        given |= kwargs
        if unknown := [name for name in given if name not in self.parameters and name not in self.constants]:
            raise TypeError(f"unexpected argument {', '.join(unknown)}: {takes}")
        if missing := [name for name in self.arrays if name not in given and name not in self.results]:
            raise TypeError(f"missing argument {', '.join(missing)}: {takes}")
        return given

    def _symbols(
        self, arrays: dict[str, np.ndarray], values: dict[str, np.ndarray], needed: list[str]
    ) -> dict[str, Any]:
        """Checks the shapes, and adds the symbols that they imply to `values`."""
        for name, array in arrays.items():
            if array.ndim != len(self.arrays[name].shape):
                raise ValueError(f"{name} must have shape {show(self.arrays[name].shape)}, not {array.shape}")
        symbols = {name: value.item() for name, value in values.items()}
        sources = dict.fromkeys(symbols, "the call")
        shapes = [
            Equation(*pair, name)
            for name, a in arrays.items()
            for pair in zip(self.arrays[name].shape, a.shape, strict=True)
        ]
        infer(shapes, symbols, sources)
        # A symbol that is only a stride takes the argument's own, which saves a copy.
        in_shapes = symbols_in(*(size for parameter in self.arrays.values() for size in parameter.shape))
        strides = [
            Equation(size, stride, name)
            for name, array in arrays.items()
            for size, stride in zip(
                self.arrays[name].strides, _usable_strides(array, self.arrays[name].strides), strict=True
            )
            if not symbols_in(size) & in_shapes - symbols.keys()
        ]
        infer(strides, symbols, sources)

        wanted = in_shapes.union(needed, *(symbols_in(*parameter.strides) for parameter in self.arrays.values()))
        if missing := sorted(wanted - symbols.keys() - self.arrays.keys()):
            shown = "; ".join(
                f"{n} has shape {a.shape} for {show(self.arrays[n].shape)}"
                for n, a in arrays.items()
                if symbols_in(*self.arrays[n].shape) & {*missing}
            )
            raise TypeError(
                f"missing argument {', '.join(missing)}, which the shapes don't determine{shown and f' ({shown})'}"
            )
        for size, actual, name in shapes:
            if evaluate(size, symbols) != actual:
                shape = self.arrays[name].shape
                where = ", ".join(
                    f"{symbol} = {symbols[symbol]} from {sources[symbol]}" for symbol in sorted(symbols_in(*shape))
                )
                raise ValueError(
                    f"{name} must have shape {show(shape)}, not {arrays[name].shape}{where and f' ({where})'}"
                )
        values |= {name: self.parameters[name].convert(symbols[name]) for name in symbols.keys() - values.keys()}
        return symbols

    def _check_temporaries(self, symbols: Mapping[str, Any]) -> None:
        for name, size, element_bytes in self.temporaries:
            try:
                count = evaluate(size, symbols)
            except (KeyError, TypeError, ValueError):  # sized as the graph runs, or by a step of 0, which it refuses
                continue
            if count * element_bytes >= 2**63:
                raise MemoryError(f"the temporary {name} would have {count} elements")
            self._check_index_range(f"the temporary {name}", count, symbols_in(size))

    def _check_index_range(self, what: str, count: int, symbols: set[str]) -> None:
        """Refuses a count that overflows the symbols' dtype, in which DaCe computes sizes and offsets."""
        for name in symbols if count >= 2**31 else ():
            if isinstance(symbol := self.parameters[name], Number) and symbol.dtype.itemsize < 8:
                raise ValueError(f"{what} is too large for the {symbol.dtype} symbol {name}; declare it dace.int64")

    def _is_disturbed(self, name: str, arrays: dict[str, np.ndarray]) -> bool:
        """Whether an input might change while it is read, because an output shares its memory."""
        outputs = (array for other, array in arrays.items() if self.arrays[other].written)
        return not self.arrays[name].written and any(device.overlap(arrays[name], output) for output in outputs)

    def _check_outputs_are_apart(self, arrays: dict[str, np.ndarray]) -> None:
        for a, b in itertools.combinations((name for name in arrays if self.arrays[name].written), 2):
            if device.overlap(arrays[a], arrays[b], np.shares_memory):
                raise ValueError(f"{a} and {b} are both written, so they can't share memory")


def _usable_strides(array: np.ndarray, declared: Shape) -> list[int]:
    """The array's strides in elements if the declared ones can take them, and else those of a compact copy."""
    own = [stride // array.itemsize for stride in array.strides]
    fits = all(have == want for have, want in zip(own, declared, strict=True) if is_fixed(want))
    if fits and array.size and all(stride > 0 and stride % array.itemsize == 0 for stride in array.strides):
        return own
    column_major = declared[0] == 1
    return [math.prod(array.shape[:axis] if column_major else array.shape[axis + 1 :]) for axis in range(array.ndim)]


def _has_strides(array: np.ndarray, strides: tuple[int, ...]) -> bool:
    steps = zip(array.shape, array.strides, strides, strict=True)
    return array.size == 0 or all(extent == 1 or have == want * array.itemsize for extent, have, want in steps)


def _allocator(parameter: Array, shape: tuple[int, ...], strides: tuple[int, ...]) -> Callable[[], np.ndarray]:
    if 0 in shape or all(stride == math.prod(shape[axis + 1 :]) for axis, stride in enumerate(strides)):
        return parameter.empty(shape, None, 0)
    length = 1 + sum(stride * (extent - 1) for stride, extent in zip(strides, shape, strict=True))
    make = parameter.empty(shape, [stride * parameter.dtype.itemsize for stride in strides], length)

    def checked() -> np.ndarray:
        if not Layout(shape, strides).is_apart or min(strides) < 0:
            raise ValueError(f"strides {strides} would make the elements of an array of shape {shape} overlap")
        return make()  # type: ignore[no-any-return]

    return checked
