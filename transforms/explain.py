"""`lingraph.explain`: a program before and after its rewrites, with what each step costs."""

from __future__ import annotations

import copy
import html
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import dace
import sympy
from dace.frontend.python.parser import DaceProgram

from lingraph.core.arguments import as_graph, check_choice, checked_sizes
from lingraph.core.dace_seams import editing
from lingraph.core.errors import GraphError
from lingraph.core.operation import Operation
from lingraph.core.sizes import Size, canonical
from lingraph.core.structure import Assume, Blank, Opaque, Scan, View, is_fallback
from lingraph.core.text import aligned
from lingraph.core.values import Function, Step, Value
from lingraph.library_nodes.elementwise import is_rematerializable, literal_of
from lingraph.library_nodes.matmul import MatMul
from lingraph.library_nodes.terms.term import unflipped
from lingraph.transforms.graph import cost
from lingraph.transforms.graph.algebra import properties
from lingraph.transforms.graph.algebra.context import Context, Loop
from lingraph.transforms.graph.algebra.facts import Facts
from lingraph.transforms.graph.algebra.rewrite import known_inside
from lingraph.transforms.graph.canonicalize import lower_nodes
from lingraph.transforms.lift.frame import NotLiftable
from lingraph.transforms.options import TARGETS, Options
from lingraph.transforms.pipeline import Stages
from lingraph.transforms.planner.cost_model import CostModel
from lingraph.transforms.planner.plan import plan
from lingraph.transforms.planner.summary import Summary, summarise
from lingraph.transforms.sdfg.expand import adopted, lift_whole
from lingraph.transforms.sdfg.optimize import lifts_whole, optimize

TITLES = ("step", "shape", "structure", "kernel", "flops", "bytes")


class Listing(NamedTuple):
    """The steps of one version of a program, with their total operations and bytes."""

    #: Text for each of TITLES. A step in a loop has the cost of one trip.
    rows: list[tuple[str, ...]]
    flops: Size
    bytes: Size


@dataclass(frozen=True, repr=False)
class Report:
    """What `explain` gives: the program before and after rewriting, the rules that fired, and the plan."""

    before: Listing
    after: Listing
    #: How often each rule fired.
    rules: dict[str, int]
    #: The kernels that run, in their order, with their configurations and predicted times.
    plan: Summary

    @property
    def seconds(self) -> float:
        return self.plan.seconds

    @property
    def peak_memory(self) -> int:
        """The most bytes of temporaries and results that are alive at once."""
        return self.plan.peak_memory

    @property
    def flops(self) -> Size:
        """The operations of the program that runs: a number, or a SymPy expression if a size is unknown."""
        return self.after.flops

    @property
    def bytes(self) -> Size:
        """What the program's kernels read and write, as if no cache held any of it."""
        return self.after.bytes

    def __repr__(self) -> str:
        lines = aligned([TITLES, *self.before.rows, TITLES, *self.after.rows], 4)
        cut = len(self.before.rows) + 1

        def table(title: str, listing: Listing, rows: list[str]) -> str:
            return "\n  ".join([f"{title}: {_count(listing.flops)} flops, {_count(listing.bytes)} bytes", *rows])

        fired = ", ".join(rule + f" ({count}×)" * (count > 1) for rule, count in self.rules.items())
        before, after = table("As written", self.before, lines[:cut]), table("As it runs", self.after, lines[cut:])
        return "\n".join([before, f"Rules: {fired or 'none'}", after, repr(self.plan)])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>{self.plan.to_svg()}"


def explain(sdfg: dace.SDFG | DaceProgram, target: str = "cpu", /, **sizes: int) -> Report:
    """What `lg.compile(sdfg, target, size_hints=sizes)` makes of a graph, and what that costs at those sizes."""
    check_choice("target", target, TARGETS)
    graph = adopted(as_graph(sdfg))
    sizes = checked_sizes(sizes, graph)
    options = Options(target, hints=sizes)
    with editing(graph):
        try:
            written = lift_whole(copy.deepcopy(graph))
            if lifts_whole(graph):
                return report(Stages(written.function, options), written.arguments)
            fired = optimize(graph, options)  # only the parts that can be lifted are rewritten
            rewritten = lift_whole(graph)
        except NotLiftable as obstacle:
            raise GraphError(f"{graph.name} can't be explained, because of {obstacle}") from None
    before, after = (
        report(Stages(x.function, options.replace(optimize=False)), x.arguments) for x in (written, rewritten)
    )
    return Report(before.before, after.after, dict(fired), after.plan)


def report(stages: Stages, names: Sequence[str]) -> Report:
    """The report on a compilation's stages. `names` are those of the function's parameters."""
    options, model, plain = stages.options, CostModel(stages.options), lower_nodes(stages.first)
    if options.optimize:
        shown, counted, chosen = stages.before("drop_assumptions"), stages.last, stages.plan
    else:
        chosen = plan(shown := lower_nodes(stages.last), model)
        counted = shown
    written, running = _listing(plain, plain, names, options), _listing(shown, counted, names, options)
    return Report(written, running, dict(stages.fired), summarise(chosen, model))


def _listing(shown: Function, counted: Function, names: Sequence[str], options: Options) -> Listing:
    """Lists the steps of `shown`, with the totals of `counted`, which is fused and so stores less."""
    totals = (_at(cost.total(counted.steps, measure), options.hints) for measure in (cost.flops, cost.traffic))
    return Listing(list(_rows(shown, names, (), options, (f"t{i}" for i in itertools.count(1)))), *totals)


def _at(size: Size, sizes: Mapping[str, int]) -> Size:
    size = canonical(size)
    size = sympy.expand(size.subs({symbol: sizes[symbol.name] for symbol in size.free_symbols if symbol.name in sizes}))
    return size if size.free_symbols else round(float(size))


def _count(size: Size) -> str:
    return f"{size:,}" if isinstance(size, int) else str(size)


def _rows(
    function: Function, arguments: Sequence[str], given: Sequence[Any], options: Options, fresh: Iterator[str]
) -> Iterator[tuple[str, ...]]:
    facts = Facts(Context(function, options, Loop()), given)
    names = dict(zip(function.parameters, arguments, strict=True))
    for step in function.steps:
        node, value = step.operation, step.outputs[0]
        if (short := _inline(step, names, facts)) is not None:
            names[value] = short
            continue
        used = [output for output in step.outputs if facts.context.users[output]]
        names |= {output: next(fresh) for output in used}
        operands = [names[x] for x in step.inputs]
        if isinstance(node, MatMul):
            flips = (node.transA, node.conjA), (node.transB, node.conjB)
            operands[:2] = (_flipped(name, *flip) for name, flip in zip(operands, flips, strict=False))
        yield (
            f"{', '.join(names[x] for x in used)} = {node.mnemonic.removeprefix('structured_')}({', '.join(operands)})",
            "×".join(str(_at(size, options.hints)) for size in value.shape),
            properties.name(facts.of(value)),
            _kernel(step),
            *(_count(_at(measure(step), options.hints)) for measure in (cost.flops, cost.traffic)),
        )
        operands = operands[node.own_inputs :]
        for i in range(node.carry_count):
            operands[i] = f"carry{i}"
        for name, body in node.bodies.items():
            if not (name == "if_false" and is_fallback(node)):
                inner = _rows(body, operands, known_inside(step, facts), options, fresh)
                yield from ((f"{'else' if name == 'if_false' else '':<2} {text}", *rest) for text, *rest in inner)


def _flipped(name: str, trans: bool, conj: bool) -> str:
    return name + ".H" if trans and conj else name + ".T" * trans + ".conj()" * conj


def _inline(step: Step, names: Mapping[Value, str], facts: Facts) -> str | None:
    """The text for a step that costs nothing, and gets no line of its own."""
    node, value = step.operation, step.outputs[0]
    if isinstance(node, Assume | View):
        (source,) = step.inputs
        if isinstance(node, View) and value.type.ndim > 1 and unflipped(value) == (source, True, False):
            return names[source] + ".T"
        return names[source] + ("" if value.type.size == source.type.size else "[…]")
    if isinstance(node, Blank) or is_rematerializable(value):
        number = literal_of(value)
        return str(number) if number is not None else "I" if properties.Is.IDENTITY in facts.of(value) else "·"
    return None


def _kernel(step: Step) -> str:
    match step.operation:
        case Operation() as node:
            return node.routine(*(value.type for value in step.inputs))
        case Scan(length=length):
            return f"{length} trips"
        case Opaque():
            return "not counted"
    return "with a fallback" if is_fallback(step.operation) else ""
