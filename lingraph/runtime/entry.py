"""The C++ that gives a generated program the one signature that the caller knows."""

import re
from string import Template

import dace

from lingraph.core.sizes import symbols_in
from lingraph.runtime.libraries import NATIVE


def entry_source(sdfg: dace.SDFG, has_kernels: bool, on_gpu: bool) -> str:
    """The C++ entry points that call DaCe's generated code with arguments from an array of slots."""
    values = {}
    for slot, (name, argument) in enumerate(sdfg.arglist().items()):
        pointer = f"static_cast<{argument.dtype.ctype}*>(slots[{slot}])"
        values[name] = f"*{pointer}" if isinstance(argument, dace.data.Scalar) else pointer
    symbols = re.findall(r"\w+", sdfg.init_signature(for_call=True))
    persistent = [
        array for *_, array in sdfg.arrays_recursive() if array.lifetime == dace.AllocationLifetime.Persistent
    ]
    sizes = symbols_in(*(size for array in persistent for size in (*array.shape, array.total_size)))
    return Template((NATIVE / "entry.cpp.in").read_text()).substitute(
        name=sdfg.name,
        symbols=", ".join(values[name] for name in symbols),
        sizes=", ".join(f"lg::Index({values[name]})" for name in symbols if name in sizes),
        arguments="".join(f", {value}" for value in values.values()),
        failure="&static_cast<State>(state)->lingraph" if has_kernels else "nullptr",
        entry="lg::cuda::on_gpu<entry>()" if on_gpu else "&entry",
    )
