"""lingraph's operations, as DaCe library nodes. docs/nodes.md describes each."""

import dace.library

from lingraph.library_nodes.cholesky import Cholesky
from lingraph.library_nodes.eig import Eig
from lingraph.library_nodes.eigh import Eigh
from lingraph.library_nodes.expm import Expm
from lingraph.library_nodes.getrf import Getrf
from lingraph.library_nodes.getri import Getri
from lingraph.library_nodes.getrs import Getrs
from lingraph.library_nodes.inv import Inv
from lingraph.library_nodes.matmul import MatMul
from lingraph.library_nodes.potrf import Potrf
from lingraph.library_nodes.potrs import Potrs
from lingraph.library_nodes.qr import Qr
from lingraph.library_nodes.reduce import Reduce
from lingraph.library_nodes.riccati import Riccati
from lingraph.library_nodes.schur import Schur
from lingraph.library_nodes.slogdet import Slogdet
from lingraph.library_nodes.solve import Solve
from lingraph.library_nodes.svd import Svd
from lingraph.library_nodes.syrk import Syrk
from lingraph.library_nodes.transpose import Transpose
from lingraph.library_nodes.trsm import Trsm

__all__ = [
    "Cholesky",
    "Eig",
    "Eigh",
    "Expm",
    "Getrf",
    "Getri",
    "Getrs",
    "Inv",
    "MatMul",
    "Potrf",
    "Potrs",
    "Qr",
    "Reduce",
    "Riccati",
    "Schur",
    "Slogdet",
    "Solve",
    "Svd",
    "Syrk",
    "Transpose",
    "Trsm",
]

dace.library.register_library(__name__, "lingraph")
