"""`lingraph.backward`: lift a whole SDFG, differentiate it, and emit both halves as one."""

import copy
from collections.abc import Iterable, Mapping, Sequence

import dace
from dace.frontend.python.parser import DaceProgram

from lingraph.core.arguments import as_graph, checked_sizes
from lingraph.core.dace_seams import editing
from lingraph.core.errors import GradientError
from lingraph.core.layout import Layout
from lingraph.core.values import Function
from lingraph.transforms.emit.emitter import Emitter
from lingraph.transforms.emit.storage import Place
from lingraph.transforms.graph.autodiff.differentiate import differentiate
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
    forward = adopted(as_graph(sdfg))
    outputs, inputs = (_checked(forward, names) for names in (outputs, inputs))
    with editing(forward):
        try:
            whole = lift_whole(forward, outputs)
        except NotLiftable as obstacle:
            raise GradientError(f"{forward.name} can't be differentiated: {obstacle}") from None
        wrt, seeded = [whole.arguments.index(name) for name in inputs], [whole.results.index(name) for name in outputs]
        joint = differentiate(whole.function, wrt, seeded, checkpoint)
        return _emit(forward, whole, joint, outputs, inputs, Options(hints=checked_sizes(size_hints or {}, forward)))


def _checked(sdfg: dace.SDFG, names: Iterable[str] | str) -> list[str]:
    names = list(dict.fromkeys([names] if isinstance(names, str) else names))
    if not names:
        raise GradientError("name at least one output and one input")
    for name in names:
        if name not in sdfg.arrays or sdfg.arrays[name].transient:
            known = ", ".join(name for name, array in sdfg.arrays.items() if not array.transient)
            raise GradientError(f"{name!r} is not one of the arrays that {sdfg.name} takes: {known}")
        if (dtype := sdfg.arrays[name].dtype.as_numpy_dtype()).kind not in "fc":
            raise GradientError(f"{name} holds {dtype}, which has no gradient")
        if f"grad_{name}" in sdfg.arrays and not sdfg.arrays[f"grad_{name}"].transient:
            raise GradientError(f"{sdfg.name} takes a grad_{name} already; rename it with sdfg.replace")
    return names


def _emit(
    forward: dace.SDFG, whole: Whole, joint: Function, outputs: Sequence[str], inputs: Sequence[str], options: Options
) -> dace.SDFG:
    sdfg = dace.SDFG(f"{forward.name}_backward")
    sdfg.arg_names = list(forward.arg_names)
    sdfg.symbols.update({name: forward.symbols.get(name, dace.int64) for name in sorted(forward.free_symbols)})
    for name in whole.arguments:
        sdfg.add_datadesc(name, copy.deepcopy(forward.arrays[name]))
    for name in dict.fromkeys([*outputs, *inputs]):
        sdfg.add_array(f"grad_{name}", forward.arrays[name].shape, forward.arrays[name].dtype)
    for name, value in forward.constants.items():
        sdfg.add_constant(name, value)

    emitter = Emitter(sdfg, checked=whole.doubts.unproven)
    layouts = whole.layouts | {f"grad_{name}": Layout.dense(whole.layouts[name].shape) for name in (*outputs, *inputs)}
    places: dict[str, Place] = {
        name: emitter.scalar(name, (1,))
        if isinstance(sdfg.arrays[name], dace.data.Scalar)
        else emitter.storage.adopt(name, layout)
        for name, layout in layouts.items()
    }
    emitter.check_bounds(whole.margins)

    parameters = dict(zip([*whole.arguments, *(f"grad_{name}" for name in outputs)], joint.parameters, strict=True))
    results = dict(zip([*whole.results, *(f"grad_{name}" for name in inputs)], joint.results, strict=True))
    results = {name: value for name, value in results.items() if value is not parameters.get(name)}
    # The graph is planned when it is compiled, for the machine that it then runs on.
    function = Stages(Function(tuple(parameters.values()), tuple(results.values())), options).before("plan")
    emitter.overwrite(function, [places[name] for name in parameters], [places[name] for name in results])
    return sdfg
