"""`lingraph.backward` and `lingraph.forward`: lift a whole SDFG, differentiate it, and emit both halves as one."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import dace
from dace.frontend.python.parser import DaceProgram

from lingraph.core.arguments import as_graph, checked_sizes
from lingraph.core.dace_seams import editing
from lingraph.core.errors import GradientError
from lingraph.core.layout import Layout
from lingraph.core.values import Function
from lingraph.transforms.emit.emitter import Emitter
from lingraph.transforms.emit.storage import Place
from lingraph.transforms.graph.autodiff.differentiate import differentiate, push_forward
from lingraph.transforms.lift.frame import NotLiftable
from lingraph.transforms.lift.whole import Whole
from lingraph.transforms.options import Options
from lingraph.transforms.pipeline import Stages
from lingraph.transforms.sdfg.expand import adopted, lift_whole


def backward(
    sdfg: dace.SDFG | DaceProgram,
    outputs: Iterable[str] | str,
    inputs: Iterable[str] | str,
    *,
    checkpoint: bool = False,
    size_hints: Mapping[str, int] | None = None,
) -> dace.SDFG:
    """A new SDFG that does what `sdfg` does, reads `grad_<output>`, and overwrites `grad_<input>`.

    With `checkpoint`, a loop takes memory for about √steps of its trips, and runs once more. `size_hints` are
    typical values of symbols, by which rewrites are chosen.
    """
    return _derived(sdfg, outputs, inputs, Mode("backward", "grad", checkpoint), size_hints)


def forward(
    sdfg: dace.SDFG | DaceProgram,
    outputs: Iterable[str] | str,
    inputs: Iterable[str] | str,
    *,
    size_hints: Mapping[str, int] | None = None,
) -> dace.SDFG:
    """A new SDFG that does what `sdfg` does, reads `tangent_<input>`, and overwrites `tangent_<output>`.

    `size_hints` are as for `backward`.
    """
    return _derived(sdfg, outputs, inputs, Mode("forward", "tangent"), size_hints)


class Mode(NamedTuple):
    #: "backward" or "forward".
    name: str
    #: What the names of the derivatives' arrays start with.
    prefix: str
    checkpoint: bool = False


def _derived(
    sdfg: dace.SDFG | DaceProgram,
    outputs: Iterable[str] | str,
    inputs: Iterable[str] | str,
    mode: Mode,
    size_hints: Mapping[str, int] | None,
) -> dace.SDFG:
    original = adopted(as_graph(sdfg))
    outputs, inputs = (_checked(original, names, mode.prefix) for names in (outputs, inputs))
    with editing(original):
        try:
            whole = lift_whole(original, outputs)
        except NotLiftable as obstacle:
            raise GradientError(f"{original.name} can't be differentiated: {obstacle}") from None
        wrt, wanted = [whole.arguments.index(name) for name in inputs], [whole.results.index(name) for name in outputs]
        if mode.name == "forward":
            joint, read, written = push_forward(whole.function, wrt, wanted), inputs, outputs
        else:
            joint, read, written = differentiate(whole.function, wrt, wanted, mode.checkpoint), outputs, inputs
        options = Options(hints=checked_sizes(size_hints or {}, original))
        return _emit(original, whole, joint, read, written, mode, options)


def _checked(sdfg: dace.SDFG, names: Iterable[str] | str, prefix: str) -> list[str]:
    names = list(dict.fromkeys([names] if isinstance(names, str) else names))
    if not names:
        raise GradientError("name at least one output and one input")
    for name in names:
        if name not in sdfg.arrays or sdfg.arrays[name].transient:
            known = ", ".join(name for name, array in sdfg.arrays.items() if not array.transient)
            raise GradientError(f"{name!r} is not one of the arrays that {sdfg.name} takes: {known}")
        if (dtype := sdfg.arrays[name].dtype.as_numpy_dtype()).kind not in "fc":
            raise GradientError(f"{name} holds {dtype}, which has no gradient")
        if f"{prefix}_{name}" in sdfg.arrays and not sdfg.arrays[f"{prefix}_{name}"].transient:
            raise GradientError(f"{sdfg.name} takes a {prefix}_{name} already; rename it with sdfg.replace")
    return names


def _emit(
    original: dace.SDFG,
    whole: Whole,
    joint: Function,
    read: Sequence[str],
    written: Sequence[str],
    mode: Mode,
    options: Options,
) -> dace.SDFG:
    """`joint` takes the derivatives of the arrays in `read`, and gives those of the arrays in `written`."""
    sdfg, prefix = dace.SDFG(f"{original.name}_{mode.name}"), mode.prefix
    sdfg.arg_names = list(original.arg_names)
    sdfg.symbols.update({name: original.symbols.get(name, dace.int64) for name in sorted(original.free_symbols)})
    for name in whole.arguments:
        sdfg.add_datadesc(name, copy.deepcopy(original.arrays[name]))
    for name in dict.fromkeys([*read, *written]):
        sdfg.add_array(f"{prefix}_{name}", original.arrays[name].shape, original.arrays[name].dtype)
    for name, value in original.constants.items():
        sdfg.add_constant(name, value)

    emitter = Emitter(sdfg, checked=whole.doubts.unproven)
    layouts = whole.layouts | {
        f"{prefix}_{name}": Layout.dense(whole.layouts[name].shape) for name in (*read, *written)
    }
    places: dict[str, Place] = {
        name: emitter.scalar(name, (1,))
        if isinstance(sdfg.arrays[name], dace.data.Scalar)
        else emitter.storage.adopt(name, layout)
        for name, layout in layouts.items()
    }
    emitter.check_bounds(whole.margins)

    parameters = dict(zip([*whole.arguments, *(f"{prefix}_{name}" for name in read)], joint.parameters, strict=True))
    results = dict(zip([*whole.results, *(f"{prefix}_{name}" for name in written)], joint.results, strict=True))
    results = {name: value for name, value in results.items() if value is not parameters.get(name)}
    # The graph is planned when it is compiled, for the machine that it then runs on.
    function = Stages(Function(tuple(parameters.values()), tuple(results.values())), options).before("plan")
    emitter.overwrite(function, [places[name] for name in parameters], [places[name] for name in results])
    return sdfg
