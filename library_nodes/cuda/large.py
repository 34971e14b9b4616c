"""The call that hands one primitive to cuSOLVER and cuBLAS."""

import numpy as np

from lingraph.core.window import Window
from lingraph.library_nodes.common import cpp
from lingraph.library_nodes.expansion import GPU_LIBRARIES
from lingraph.library_nodes.lowering.chain import Link
from lingraph.library_nodes.lowering.operands import primitive_call, stacks

#: For readers of the generated source. The choice among them is made as it runs, in cusolver.h and cublas.h.
ROUTINES = {
    "getrf": "cusolverDn{0}getrf, or cublas{0}getrfBatched",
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
    "eigh": "cusolverDn's syevd or heevd",
    "svd": "cusolverDn{0}gesvd",
}


def primitives(dtype: np.dtype) -> str:
    """The C++ class that calls cuBLAS and cuSOLVER for this dtype. Integers have only products."""
    return f"lg::cuda::{'Primitives' if dtype.kind in 'fc' else 'Products'}<{cpp.element_type(dtype)}>"


def _use(implementation: str) -> str:
    return f"lg::cuda::Use::{implementation if implementation in GPU_LIBRARIES else 'automatic'}"


def _noted(call: str, kernel: str, dtype: np.dtype) -> str:
    if kernel not in ROUTINES or dtype.kind not in "fc":
        return call
    return f"// {ROUTINES[kernel].format('SDCZ'['fdFD'.index(dtype.char)])}\n{call}"


def library_call(link: Link, windows: dict[str, Window], implementation: str) -> str:
    """The host's C++ call that runs a primitive through the GPU's libraries."""
    dtype = windows[link.primitive.inputs[0]].dtype
    return _noted(primitive_call(link, windows, primitives(dtype), _use(implementation)), link.primitive.kernel, dtype)


def transpose_call(windows: dict[str, Window], conjugate: bool, implementation: str) -> str:
    """The host's C++ call that transposes matrices through cuBLAS."""
    (batch, operands), dtype = stacks(windows, {"_inp": "mn", "_out": "nm"}), windows["_inp"].dtype
    method = f"{primitives(dtype)}({_use(implementation)}, {cpp.CONTEXT}, {cpp.extents(batch)}).transpose"
    call = cpp.call(
        method, operands["_inp"].arguments(), operands["_out"].arguments(), cpp.flag("conjugate", conjugate)
    )
    return _noted(call, "transpose", dtype)
