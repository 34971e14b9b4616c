"""Writes a value graph as an SDFG: one state for each step, on arrays that are reused as values die."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import dace
from dace.properties import CodeBlock
from dace.sdfg.state import ConditionalBlock, ControlFlowRegion, LoopRegion

from lingraph.core.layout import Layout
from lingraph.core.operation import Operation
from lingraph.core.sizes import Size, symbols_in
from lingraph.core.structure import Cond, Let, Opaque, Scan, View, While, every_step, free_symbols
from lingraph.core.values import BOOL, INDEX, ArrayType, Function, Op
from lingraph.library_nodes.common.cpp import identifier
from lingraph.library_nodes.elementwise import Elementwise, evaluate, full
from lingraph.library_nodes.scalar import formula
from lingraph.library_nodes.terms.term import Term
from lingraph.transforms.emit.buffers import BufferAssignment, carried_in_place
from lingraph.transforms.emit.storage import Place, Storage, fits_on_stack


class Argument(NamedTuple):
    """The name and layout that a function's parameter gets in the SDFG."""

    name: str
    #: None for a number, which is passed by value.
    layout: Layout | None


def emit(function: Function, name: str, arguments: Sequence[Argument], written: Sequence[int] = ()) -> dace.SDFG:
    """A function as an SDFG. Its results are `__return_0` and so on, and one with no dimensions has shape (1,).

    Its last results go into the arguments at the positions `written` instead.
    """
    emitter = Emitter(dace.SDFG(identifier(name)))
    sdfg, storage = emitter.sdfg, emitter.storage
    sdfg.arg_names = [argument.name for argument in arguments]
    arrays = {}
    for (label, layout), value in zip(arguments, function.parameters, strict=True):
        if layout is None:
            sdfg.add_scalar(label, dace.dtype_to_typeclass(value.dtype.type))
        else:
            arrays[label] = storage.declare(label, value.dtype, layout)
    # Temporaries come after the arguments, so that none takes an argument's name.
    places = [arrays.get(label) or emitter.scalar(label, ()) for label in sdfg.arg_names]
    returned = enumerate(function.results[: len(function.results) - len(written)])
    targets = [storage.declare(f"__return_{i}", v.dtype, Layout.dense(v.shape)) for i, v in returned]
    if written:
        emitter.overwrite(function, places, [*targets, *(places[i] for i in written)])
    else:
        emitter.call(function, places, targets)
    return sdfg


class Emitter:
    """Appends states and control flow to an SDFG."""

    def __init__(self, sdfg: dace.SDFG, region: ControlFlowRegion | None = None, checked: bool = False) -> None:
        self.sdfg, self.storage = sdfg, Storage(sdfg, checked)
        self.blocks = sum(1 for _ in sdfg.all_control_flow_blocks()) + len(sdfg.symbols)  # keeps labels new
        self.region: Any = sdfg if region is None else region
        self.last: Any = self.region.add_state(self.label("start"), is_start_block=True)

    def label(self, name: str) -> str:
        """A unique identifier that starts with `name`."""
        self.blocks += 1
        return f"{identifier(name)}_{self.blocks}"

    def append(self, block: Any, assignments: Mapping[str, str] | None = None) -> Any:
        self.region.add_node(block)
        self.region.add_edge(self.last, block, dace.InterstateEdge(assignments=dict(assignments or {})))
        self.last = block
        return block

    @contextmanager
    def inside(self, region: ControlFlowRegion) -> Iterator[None]:
        outer = self.region, self.last
        self.region, self.last = region, region.add_state(self.label("start"), is_start_block=True)
        yield
        self.region, self.last = outer

    def run(self, node: Operation, inputs: Sequence[Place], outputs: Sequence[Place | None]) -> None:
        """Adds a node that reads and writes these places. An output without a place is left unwired."""
        state, node = self.append(dace.SDFGState(self.label(node.name), self.sdfg)), node.replace()
        state.add_node(node)
        for connector, source in zip(node.inputs, inputs, strict=True):
            self.storage.connect(state, node, connector, source, reads=True)
        for connector, target in zip(node.outputs, outputs, strict=True):
            if target:
                self.storage.connect(state, node, connector, target, reads=False)
            else:
                node.remove_out_connector(connector)

    def copy(self, source: Place, target: Place) -> None:
        if source != target and target.layout.size:
            code = formula.write([formula.Line("cast", self.storage.dtype(target), ("_x0",))])
            self.run(Elementwise("copy", code, target.layout.shape), [source], [target])

    def copied(self, source: Place) -> Place:
        target = self.storage.allocate(ArrayType(source.layout.shape, self.storage.dtype(source)), "copy")
        self.copy(source, target)
        return target

    def signalled(self, source: Place, hint: str) -> Place:
        """A copy of `source` that control flow can read."""
        self.copy(
            source, target := self.storage.signal(ArrayType(source.layout.shape, self.storage.dtype(source)), hint)
        )
        return target

    def scalar(self, name: str, shape: tuple[int, ...]) -> Place:
        """A copy of an argument that is passed by value, which has no views."""
        return self.storage.hold(self.copied(self.storage.adopt(name, Layout.dense(shape))))

    def check_bounds(self, margins: Iterable[tuple[str, Size, Size]]) -> None:
        """Adds checks that raise for a memlet with a negative margin, unless its extent is 0."""
        for memlet, *sizes in dict.fromkeys(margins):
            margin, extent = (Term(full((), size, INDEX)) for size in sizes)
            holds = margin.map("greater_equal", 0) | extent.map("less", 1)
            check = evaluate("promise", BOOL, holds.value, holds.value, origin=f"{memlet} reaches outside its array")
            self.storage.release(*self.call(Function((), (check,)), [], [None]))

    def nest(
        self,
        inner: dace.SDFG,
        read: Mapping[str, str],
        written: Mapping[str, str],
        symbols: Any = (),
        ranges: Any = None,
    ) -> None:
        """Runs an SDFG on whole arrays, given by the names that it has for them. With `ranges`, in a parallel map."""
        state, mapping = self.append(dace.SDFGState(self.label("nested"), self.sdfg)), dict(symbols)
        for name in sorted(inner.free_symbols):
            inner.symbols.setdefault(name, self.sdfg.symbols.get(name, dace.int64))
            mapping.setdefault(name, name)
        mapping = {name: value for name, value in mapping.items() if name in inner.symbols}
        node = state.add_nested_sdfg(inner, dict.fromkeys(read), dict.fromkeys(written), mapping)
        scope = state.add_map(self.label("blocks"), ranges) if ranges else ()
        if scope and not read:
            state.add_nedge(scope[0], node, dace.Memlet())
        for name, array in read.items():
            memlet = self.sdfg.make_array_memlet(array)
            state.add_memlet_path(
                self.storage.access(state, array, reads=True), *scope[:1], node, dst_conn=name, memlet=memlet
            )
        for name, array in written.items():
            memlet = self.sdfg.make_array_memlet(array)
            state.add_memlet_path(node, *scope[1:], state.add_write(array), src_conn=name, memlet=memlet)

    @contextmanager
    def apart(
        self, read: Sequence[Place], written: Sequence[Place], ranges: Any = None, symbols: Any = ()
    ) -> Iterator[Emitter]:
        """A nested SDFG, whose temporaries are allocated as it starts, when the symbols that size them are set."""
        inner = Emitter(dace.SDFG(self.label("sized")), checked=self.storage.checked)
        inner.sdfg.symbols.update(self.sdfg.symbols)
        for name in dict.fromkeys(place.array for place in (*read, *written)):
            array = copy.deepcopy(self.sdfg.arrays[name])
            array.transient, array.lifetime = False, dace.AllocationLifetime.Scope
            inner.sdfg.add_datadesc(name, array)
            inner.storage.adopt(name, self.storage.whole[name])
        yield inner
        used = inner.sdfg.used_symbols(all_symbols=False) | symbols_in(
            *(s for a in inner.sdfg.arrays.values() for s in a.shape)
        )
        for name in self.sdfg.symbols.keys() - used:
            del inner.sdfg.symbols[name]
        inner.sdfg.symbols.update({name: dace.int64 for name in dict(symbols) if name not in inner.sdfg.symbols})
        # DaCe has rules for the names of results.
        names = {p.array: p.array.replace("__return", "lg_result") for p in (*read, *written)}
        inner.sdfg.replace_dict({old: new for old, new in names.items() if old != new})
        sources, targets = ({names[place.array]: place.array for place in places} for places in (read, written))
        self.nest(inner.sdfg, sources, targets, symbols, ranges)

    def call(
        self, function: Function, arguments: Sequence[Place], targets: Sequence[Place | None], owned: int = 0
    ) -> list[Place]:
        """Emits a function, which may overwrite its first `owned` arguments.

        A result goes to its target if it has one. The places of the others are returned, held.
        """
        return BufferAssignment(self, function, arguments, targets, owned).emit()

    def iterate(
        self, body: Function, carries: Sequence[Place], others: Sequence[Place], slices: Sequence[Place] = ()
    ) -> None:
        """Emits one trip of a loop, which leaves the new carries in the arrays of the old."""
        results = self.call(body, [*carries, *others], [*[None] * len(carries), *slices], len(carries))
        arrays = {carry.array for carry in carries}
        # A result that lies in a carry's array could be overwritten before its turn.
        safe = [self.copied(r) if r.array in arrays and r != c else r for r, c in zip(results, carries, strict=True)]
        for source, carry in zip([self.storage.hold(place) for place in safe], carries, strict=True):
            self.copy(source, carry)
        for place in (*results, *safe):
            self.storage.release(place)

    def overwrite(self, function: Function, arguments: Sequence[Place], targets: Sequence[Place]) -> None:
        """Emits a function whose results may go where its arguments are."""
        sources = [(p, value) for p, value in zip(arguments, function.parameters, strict=True) if function.users[value]]
        results = dict(zip(targets, function.results, strict=True))
        sources.sort(key=lambda source: source[0] not in results)
        both = [place for place, _ in sources if place in results]
        rest = [place for place in results if place not in both]
        body = Function(tuple(value for _, value in sources), tuple(results[place] for place in both + rest))
        self.iterate(body, both, [place for place, _ in sources[len(both) :]], rest)

    def control_flow(self, operation: Op, inputs: Sequence[Place], outputs: Sequence[Place]) -> None:
        writers: dict[type, Any] = {
            Scan: self.scan,
            While: self.while_loop,
            Cond: self.cond,
            Let: self.let,
            Opaque: self.opaque,
        }
        writers[type(operation)](operation, inputs, outputs)

    def scan(self, scan: Scan, inputs: Sequence[Place], outputs: Sequence[Place]) -> None:
        if scan.length == 0:
            return
        # A view that moves with the counter needs a dense array, and each trip would otherwise make its own.
        views = (x for x in every_step(scan.body) if isinstance(x.operation, View) and scan.counter in free_symbols(x))
        walked = {step.inputs[0].type for step in views}
        dense = {
            i: self.storage.hold(self.copied(place))
            for i, (place, value) in enumerate(zip(inputs, scan.body.parameters, strict=True))
            if i >= scan.carries + scan.sliced and value.type in walked and not place.layout.is_dense
        }
        write = self.parallel_scan if scan.parallel else self.sequential_scan
        write(scan, [dense.get(i, place) for i, place in enumerate(inputs)], outputs)
        for place in dense.values():
            self.storage.release(place)

    def sequential_scan(self, scan: Scan, inputs: Sequence[Place], outputs: Sequence[Place]) -> None:
        counter, first, last = (
            scan.counter or self.sdfg.find_new_symbol("step"),
            scan.first,
            scan.first + scan.length - 1,
        )
        test, start, sign = (f">= {first}", last, "-") if scan.reverse else (f"< {last + 1}", first, "+")
        loop = LoopRegion(
            self.label("scan"), f"{counter} {test}", counter, f"{counter} = {start}", f"{counter} = {counter} {sign} 1"
        )
        self.sdfg.symbols[counter] = dace.int64
        position = dace.symbol(counter, dace.int64) - first

        def slices(places: Sequence[Place]) -> list[Place]:
            return [Place(array, layout.indexed(0, position)) for array, layout in places]

        a, b = scan.carries, scan.carries + scan.sliced
        others = [*slices(inputs[a:b]), *inputs[b:]]
        varies = counter in symbols_in(*(s for step in every_step(scan.body) for v in step.outputs for s in v.shape))
        scope = self.apart([*outputs[:a], *others], outputs) if varies else nullcontext(self)
        with self.inside(self.append(loop)), scope as emitter:
            emitter.iterate(scan.body, outputs[:a], others, slices(outputs[a:]))

    def parallel_scan(self, scan: Scan, inputs: Sequence[Place], outputs: Sequence[Place]) -> None:
        # Errors show a trip of the user's own loop, and add a block's start to the index.
        name = self.label(f"lg_block{scan.block}" if scan.block else "lg_trip" if scan.is_traced else "_lg_trip")
        first = scan.first if scan.block else 0
        position = dace.symbol(name, dace.int64) - first
        slices = [Place(array, layout.indexed(0, position)) for array, layout in (*inputs[: scan.sliced], *outputs)]
        symbols = {scan.counter: position + scan.first} if scan.counter in free_symbols(*scan.body.steps) else {}
        symbols |= {name: name} if scan.block else {}
        trips = dace.subsets.Range([(first, first + scan.length - 1, 1)])
        with self.apart(inputs, outputs, {name: trips}, symbols) as inner:
            inner.call(scan.body, [*slices[: scan.sliced], *inputs[scan.sliced :]], slices[scan.sliced :])

    def while_loop(self, loop: While, inputs: Sequence[Place], carries: Sequence[Place]) -> None:
        fixed = inputs[len(carries) :]
        again = self.storage.signal(loop.condition.results[0].type, "again")
        self.call(loop.condition, [*carries, *fixed], [again])
        with self.inside(self.append(LoopRegion(self.label("while"), f"{again.array}[0]"))):
            self.iterate(loop.body, carries, fixed)
            self.call(loop.condition, [*carries, *fixed], [again])

    def cond(self, cond: Cond, inputs: Sequence[Place], outputs: Sequence[Place]) -> None:
        operands = _operands(cond, inputs, outputs)[1:]
        choice = self.signalled(inputs[0], "choice")
        block = self.append(ConditionalBlock(self.label("cond")))
        for condition, function in ((CodeBlock(f"{choice.array}[0]"), cond.if_true), (None, cond.if_false)):
            region = ControlFlowRegion(self.label("branch"), self.sdfg)
            block.add_branch(condition, region)
            # A fallback's temporaries are allocated only if it runs: they may be far larger than all the others.
            is_lazy = cond.likely and not condition and _has_large_temporaries(function)
            with self.inside(region), self.apart(operands, outputs) if is_lazy else nullcontext(self) as emitter:
                emitter.overwrite(function, operands, outputs)

    def let(self, let: Let, inputs: Sequence[Place], outputs: Sequence[Place]) -> None:
        symbols = {}
        for name, place in zip(let.symbols, inputs, strict=False):  # an enclosing Let may use the same name
            size, outer = self.signalled(place, "size"), self.label("lg_value")
            self.sdfg.symbols[outer], symbols[name] = dace.int64, dace.symbol(outer, dace.int64)
            self.append(dace.SDFGState(self.label("size"), self.sdfg), {outer: f"{size.array}[0]"})
        symbols = {name: x for name, x in symbols.items() if name in free_symbols(*let.body.steps)}
        with self.apart(
            operands := _operands(let, inputs, outputs)[len(let.symbols) :], outputs, None, symbols
        ) as inner:
            inner.overwrite(let.body, operands, outputs)

    def opaque(self, opaque: Opaque, inputs: Sequence[Place], outputs: Sequence[Place]) -> None:
        """Emits an Opaque step's nested graph. It gets copies, because it expects whole arrays of its own shapes."""
        copies, inner = [self.storage.hold(self.copied(place)) for place in inputs], copy.deepcopy(opaque.sdfg)
        arrays = [(name, place.array) for name, place in zip(opaque.arrays, copies, strict=True)]
        for name, array in arrays:
            inner.arrays[name].storage = self.sdfg.arrays[array].storage
        self.nest(inner, dict(arrays), dict(arrays[: opaque.written]), opaque.symbol_mapping)
        for source, target in zip(copies, outputs, strict=False):
            self.copy(source, target)
        for place in copies:
            self.storage.release(place)


def _has_large_temporaries(function: Function) -> bool:
    made = (x for step in function.steps if not isinstance(step.operation, View) for x in step.outputs)
    return any(x not in function.results and not fits_on_stack(x.type) for x in made)


def _operands(operation: Cond | Let, inputs: Sequence[Place], outputs: Sequence[Place]) -> list[Place]:
    moved = {source: outputs[i] for i, source in carried_in_place(operation).items()}
    return [moved.get(i, place) for i, place in enumerate(inputs)]
