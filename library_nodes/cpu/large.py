"""The call that runs one primitive on matrices of any size."""

from lingraph.core.configuration import Configuration
from lingraph.core.window import Window
from lingraph.library_nodes.common import cpp
from lingraph.library_nodes.lowering.chain import Link
from lingraph.library_nodes.lowering.operands import primitive_call

ENGINES = {"auto": "automatic", "pure": "pure", "OpenBLAS": "lapack", "MKL": "lapack"}


def large_call(link: Link, windows: dict[str, Window], implementation: str, chosen: Configuration) -> str:
    """The C++ call of a primitive on large matrices, through the engine that was asked for or planned."""
    if implementation == "auto":
        implementation = {"blocked": "pure", "library": "OpenBLAS"}.get(chosen.kernel, "auto")
    dtype = windows[link.primitive.inputs[0]].dtype
    engine = f"lg::{ENGINES[implementation]}<{cpp.element_type(dtype)}>()"
    return primitive_call(link, windows, cpp.primitives(dtype, link.primitive.kernel_class), engine)


def tuned(call: str, chosen: Configuration) -> str:
    """Wraps a call in a block that sets the tuned grain, depth and panel, if any was chosen."""
    settings = chosen.grain, chosen.depth, chosen.panel
    return f"{{\nconst lg::Tuned _lg_tuned({', '.join(map(str, settings))});\n{call}\n}}" if any(settings) else call
