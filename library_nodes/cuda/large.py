"""The call that hands one primitive to cuSOLVER and cuBLAS."""

import numpy as np

from lingraph.core.sizes import same_shape
from lingraph.core.window import Window
from lingraph.library_nodes.common import cpp
from lingraph.library_nodes.expansion import GPU_LIBRARIES
from lingraph.library_nodes.inv import Inv
from lingraph.library_nodes.lowering.operands import primitive_call, stacks
from lingraph.library_nodes.lowering.request import Request
from lingraph.library_nodes.lowering.tiles import data_type
from lingraph.library_nodes.solve import Solve

#: For readers of the generated source. The choice among them is made as it runs, in the headers beside this file.
ROUTINES = {
    "getrf": "cusolverDn{0}getrf, or cublas{0}getrfBatched",
    "solve": "cusolverDn{0}getrf and getrs, or cublas{0}getrfBatched and getrsBatched",
    "getrs": "cusolverDn{0}getrs, or cublas{0}getrsBatched",
    "getri": "cusolverDn{0}getrs, or cublas{0}getrsBatched, against the identity",
    "potrf": "cusolverDn{0}potrf, or cusolverDn{0}potrfBatched",
    "potrs": "cusolverDn{0}potrs, or cublas{0}trsmBatched",
    "trsm": "cublas{0}trsm, trsv or trsmBatched",
    "trtri": "cublas{0}trsm or trsmBatched, against the identity",
    "matmul": "cublas{0}gemm, gemv, dot or gemmStridedBatched",
    "structured_matmul": "cublas{0}gemm or gemmStridedBatched",
    "syrk": "cublas{0}syrk, herk or gemmStridedBatched",
    "transpose": "cublas{0}geam",
    "geqrf": "cusolverDn{0}geqrf",
    "qr": "cusolverDn{0}geqrf, then orgqr or ungqr",
    "eigh": "cusolverDn's syevd, heevd or XsyevBatched",
    "svd": "cusolverDn{0}gesvd, gesvdjBatched or Xgesvdp",
}


def primitives(dtype: np.dtype) -> str:
    """The C++ class that calls cuBLAS and cuSOLVER for this dtype. Integers have only products."""
    return f"lg::cuda::{'Primitives' if dtype.kind in 'fc' else 'Products'}<{cpp.element_type(dtype)}>"


def _use(implementation: str, kernel: str = "") -> str:
    chosen = {"blocked": "blocks", "library": "cuSolverDn"}.get(kernel, "automatic")
    return f"lg::cuda::Use::{implementation if implementation in GPU_LIBRARIES else chosen}"


def _noted(call: str, kernel: str, dtype: np.dtype) -> str:
    if kernel not in ROUTINES or dtype.kind not in "fc":
        return call
    return f"// {ROUTINES[kernel].format('SDCZ'['fdFD'.index(dtype.char)])}\n{call}"


def library_call(request: Request) -> str:
    """The host's C++ call that runs a primitive through the GPU's libraries."""
    (link,), use = request.chain, _use(request.implementation, request.node.configuration.kernel)
    dtype = data_type(request.chain)
    return _noted(primitive_call(link, request.windows, primitives(dtype), use), link.primitive.kernel, dtype)


def is_plain_solve(request: Request) -> bool:
    """Whether the node is a Solve or an Inv that has a matrix for each entry of its result."""
    return type(request.node) in (Solve, Inv) and same_shape(request.chain[0].batch, request.chain[-1].batch)


def solve_call(request: Request) -> str:
    """The call for such a node. It takes fewer launches than its primitives would."""
    node, dtype = request.node, data_type(request.chain)
    cores = {link.arrays[name]: core for link in request.chain for name, core in link.cores().items()}
    batch, operands = stacks(request.windows, cores)
    a, *b, x = (operands[name].arguments() for name in node.inputs + node.outputs)
    method = f"{primitives(dtype)}({_use(request.implementation)}, {cpp.CONTEXT}, {cpp.extents(batch)}).solve"
    return _noted(cpp.call(method, a, *(b or ["{}"]), x), "solve", dtype)


def transpose_call(windows: dict[str, Window], conjugate: bool, implementation: str) -> str:
    """The host's C++ call that transposes matrices through cuBLAS."""
    (batch, operands), dtype = stacks(windows, {"_inp": "mn", "_out": "nm"}), windows["_inp"].dtype
    method = f"{primitives(dtype)}({_use(implementation)}, {cpp.CONTEXT}, {cpp.extents(batch)}).transpose"
    call = cpp.call(
        method, operands["_inp"].arguments(), operands["_out"].arguments(), cpp.flag("conjugate", conjugate)
    )
    return _noted(call, "transpose", dtype)
