"""An upper bound on the workspace that an exported function needs, whatever the width of its vectors."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import dace
import sympy
from dace.sdfg.state import LoopRegion
from dace.transformation.passes.analysis import loop_analysis

from lingraph.core.matrix_operation import MatrixOperation
from lingraph.core.operation import Operation
from lingraph.core.sizes import Size, as_size, canonical, is_fixed, symbols_in
from lingraph.core.values import REALS
from lingraph.library_nodes.base import OnHost
from lingraph.library_nodes.cpu.small import is_small
from lingraph.library_nodes.elementwise import MapReduce
from lingraph.library_nodes.expansion import ANY_DEVICE
from lingraph.library_nodes.lowering.chain import Link, chain_of
from lingraph.library_nodes.lowering.tiles import is_batched
from lingraph.library_nodes.reduce import Reduce
from lingraph.library_nodes.scalar import formula
from lingraph.transforms.sdfg.planning import input_types, operations

#: In bytes: what a block takes beside its elements, the widest vector, and DaCe's largest array on the stack.
OVERHEAD, VECTOR, ON_STACK = 128, 64, 64 << 10
#: The most that a kernel pads a side by, the longest side that it pads, and the longest that it keeps in vector lanes.
PADDING, LONGEST_PADDED, LARGEST_IN_LANES = 32, 512, 128
#: What a size counts as that has no bound, such as the trips of a `while` loop whose gradient is taken.
ASSUMED = 1024


@dataclass
class Bounds:
    """Bounds sizes in terms of the function's own."""

    #: The symbols that the caller gives, and the greatest values of some that data decides.
    given: Collection[str]
    greatest: Mapping[str, Size]
    #: Whether a size had to be ASSUMED.
    is_guess: bool = False

    def temporaries(self, sdfg: dace.SDFG) -> Size:
        """The bytes of the arrays that a graph, for which code has been generated, holds at once."""
        own = (
            array.dtype.bytes * math.prod(self._at_most(x, sdfg) for x in sympy.Mul.make_args(size)) + OVERHEAD
            for array in sdfg.arrays.values()
            if array.transient and type(array) is dace.data.Array
            if not _is_on_stack(array, size := canonical(as_size(array.total_size, sdfg.constants)))
        )
        nested = (x.sdfg for state in sdfg.states() for x in state.nodes() if isinstance(x, dace.nodes.NestedSDFG))
        return _plain(sum(own) + _largest(map(self.temporaries, nested)))

    def scratch(self, sdfg: dace.SDFG) -> Size:
        """The most bytes that the kernel of any library node borrows."""
        return _largest(x for node, state in operations(sdfg) for x in self._of_node(node, state))

    def _of_node(self, node: Operation, state: dace.SDFGState) -> Iterator[Size]:
        types = input_types(node, state)
        if isinstance(node, MatrixOperation):
            chain, kernel = chain_of(node, *types), node.configuration.kernel
            on_tiles = (kernel == "tiles" if kernel else is_small(chain)) and (
                node.implementation or "auto"
            ) in ANY_DEVICE
            yield from () if on_tiles else (self._of_link(link, state.sdfg) for link in chain)
        elif isinstance(node, Reduce | MapReduce):
            # A long reduction with under 16 results, or strips of them, keeps 16 partial strips of 4 KB for each.
            if isinstance(node, MapReduce):
                terms, cost = math.prod(node.domain(*types)), formula.cost(node.lines) + 1
            else:
                terms, cost = types[0].size, 1
            results = node.infer(*types)[0].size
            if not is_fixed(terms) or terms * cost > 100_000:
                yield (min(results, 15) if is_fixed(results) else 15) * (64 << 10) + OVERHEAD

    def _of_link(self, link: Link, sdfg: dace.SDFG) -> Size:
        """Kernels hold a few padded copies of one entry's operands, or of small ones a few for each lane."""
        shapes = [[self._at_most(side, sdfg) for side in shape] for shape in link.shapes().values()]
        dtype = link.types[link.primitive.inputs[0]].dtype
        # Only LU pads the rows of a matrix that is longer than the caches.
        edges = (x if link.primitive.kernel == "getrf" else sympy.Min(x, LONGEST_PADDED) for y in shapes for x in y)
        elements = sum(map(math.prod, shapes)) + PADDING * (sum(edges) + PADDING * len(shapes))
        copies, longest = 16 if isinstance(link.primitive, OnHost) else 4, _largest(x for y in shapes for x in y)
        lanes = 12 * sympy.Min(longest, LARGEST_IN_LANES) ** 2 * VECTOR * REALS.get(dtype.kind, 1)
        return _plain(copies * elements * max(dtype.itemsize, 4) + (lanes if is_batched([link]) else 0))

    def _at_most(self, size: Size, sdfg: dace.SDFG) -> Size:
        """For a size that only rises or only falls with each symbol."""
        size = canonical(size)
        for name, ends in _ranges(sdfg):
            if name in symbols_in(size):
                size = sympy.Max(*(size.xreplace({_symbol(name): canonical(end)}) for end in ends))
        for name in symbols_in(size) & self.greatest.keys():
            size = sympy.Max(*(size.xreplace({_symbol(name): canonical(end)}) for end in (0, self.greatest[name])))
        if nested := sdfg.parent_nsdfg_node:
            outer = {_symbol(name): canonical(as_size(x)) for name, x in nested.symbol_mapping.items()}
            return self._at_most(size.xreplace(outer), sdfg.parent_sdfg)
        unknown = symbols_in(size).difference(self.given)
        self.is_guess |= bool(unknown)
        return _plain(sympy.Max(0, size.xreplace({_symbol(name): sympy.S(ASSUMED) for name in unknown})))


def _ranges(sdfg: dace.SDFG) -> list[tuple[str, list[Size]]]:
    """The ends of each counter of the graph's loops and maps, the inner ones first."""
    found: dict[str, list[Any]] = {}
    for loop in sdfg.all_control_flow_regions():
        if isinstance(loop, LoopRegion) and loop.loop_variable:
            ends = loop_analysis.get_init_assignment(loop), loop_analysis.get_loop_end(loop)
            found.setdefault(loop.loop_variable, []).extend(end for end in ends if end is not None)
    for entry in (x for state in sdfg.states() for x in state.nodes() if isinstance(x, dace.nodes.MapEntry)):
        for name, (first, last, _) in zip(entry.map.params, entry.map.range.ndrange(), strict=True):
            found.setdefault(name, []).extend((first, last))
    return [(name, [*map(as_size, ends)]) for name, ends in reversed(found.items()) if ends]


def _symbol(name: str) -> sympy.Expr:
    return canonical(dace.symbol(name))


def _is_on_stack(array: dace.data.Array, size: sympy.Expr) -> bool:
    return bool(array.storage == dace.StorageType.Register and size.is_Integer and size * array.dtype.bytes < ON_STACK)


def _plain(size: Any) -> Size:
    return size if getattr(size, "free_symbols", None) else int(size)


def _largest(sizes: Iterable[Size]) -> Size:
    """SymPy would take long to compare many expressions."""
    distinct = {*map(_plain, sizes)}
    fixed, symbolic = max(filter(is_fixed, distinct), default=0), [x for x in distinct if not is_fixed(x)]
    return sympy.Max(fixed, *sorted(symbolic, key=str), evaluate=False) if symbolic else fixed
