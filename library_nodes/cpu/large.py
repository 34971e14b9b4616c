"""The call that runs one primitive on matrices of any size."""

from __future__ import annotations

from lingraph.core.window import Window
from lingraph.library_nodes.chain import Link
from lingraph.library_nodes.cpu import cpp
from lingraph.library_nodes.cpu.operands import stacks

ENGINES = {"auto": "automatic", "pure": "pure", "OpenBLAS": "lapack", "MKL": "lapack"}


def large_call(link: Link, windows: dict[str, Window], implementation: str) -> str:
    primitive = link.primitive
    dtype = windows[primitive.inputs[0]].dtype
    batch, operands = stacks(windows, link.cores())
    engine = f"lg::{ENGINES[implementation]}<{cpp.element_type(dtype)}>()"
    return cpp.call(
        f"{cpp.primitives(dtype)}({engine}, {cpp.SITE}, {cpp.extents(batch)}).{primitive.kernel}",
        *(operands[name].arguments() if name in operands else "{}" for name in link.arrays),
        *(cpp.option(value, dtype) for value in primitive.options()),
    )
