"""Factorises a real-world matrix and solves with it, beside NumPy.

Without a file, the system is a kernel ridge regression on scikit-learn's handwritten digits
(E. Alpaydin and C. Kaynak, UCI Machine Learning Repository).
"""

import argparse
import sys
import time
import timeit
from collections.abc import Callable

import dace
import numpy as np
import scipy.io
import scipy.sparse

import lingraph as lg
from lingraph.library_nodes import Getrf, Getrs

LARGEST = 20_000


def factorise_and_solve(dtype: np.dtype) -> dace.SDFG:
    n, k = dace.symbol("n", dace.int64), dace.symbol("k", dace.int64)
    element = dace.dtype_to_typeclass(dtype.type)
    sdfg = dace.SDFG("factorise_and_solve")
    for name, shape in {"A": (n, n), "B": (n, k), "X": (n, k)}.items():
        sdfg.add_array(name, shape, element)
    sdfg.add_transient("LU", (n, n), element)
    sdfg.add_transient("pivots", (n,), dace.int32)

    state, factorise, solve = sdfg.add_state(), Getrf("factorise"), Getrs("solve")
    state.add_edge(state.add_read("A"), None, factorise, "_xin", dace.Memlet("A"))
    for name, output, connector in (("LU", "_xout", "_a"), ("pivots", "_ipiv", "_ipiv")):
        between = state.add_access(name)
        state.add_edge(factorise, output, between, None, dace.Memlet(name))
        state.add_edge(between, None, solve, connector, dace.Memlet(name))
    state.add_edge(state.add_read("B"), None, solve, "_rhs_in", dace.Memlet("B"))
    state.add_edge(solve, "_rhs_out", state.add_write("X"), None, dace.Memlet("X"))
    return sdfg


def digits() -> tuple[np.ndarray, np.ndarray]:
    from scipy.spatial.distance import cdist  # noqa: PLC0415
    from sklearn.datasets import load_digits  # noqa: PLC0415 - not needed with a file

    images, labels = load_digits(return_X_y=True)
    kernel = np.exp(-cdist(images, images, "sqeuclidean") / 1000)
    return kernel + 1e-3 * np.eye(len(images)), np.eye(10)[labels]


def from_file(path: str) -> tuple[np.ndarray, np.ndarray]:
    rows, cols = scipy.io.mminfo(path)[:2]
    if not 0 < rows == cols <= LARGEST:
        raise ValueError(f"it is {rows} x {cols}, but must be square, with 1 to {LARGEST} rows")
    matrix = scipy.io.mmread(path)
    a = matrix.toarray() if scipy.sparse.issparse(matrix) else matrix
    a = np.ascontiguousarray(a, np.result_type(a, float))
    if not np.isfinite(a).all():
        raise ValueError("it holds NaN or infinity")
    return a, a @ np.ones((rows, 1))


def milliseconds(run: Callable[[], object]) -> float:
    time.sleep(0.2)  # lets the threads of whatever ran before go to sleep
    return 1e3 * min(timeit.repeat(run, number=1, repeat=5))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", help="a square matrix in Matrix Market format")
    path = parser.parse_args().file
    try:
        a, b = from_file(path) if path else digits()
    except (OSError, ValueError) as error:
        sys.exit(f"can't use {path}: {error}")

    program, x = lg.compile(factorise_and_solve(a.dtype)), np.empty_like(b)
    try:
        ours = milliseconds(lambda: program(A=a, B=b, X=x))
    except lg.SingularMatrixError as error:
        sys.exit(f"can't solve with {path}: it is singular (pivot {error.status} is zero)")
    theirs = milliseconds(lambda: np.linalg.solve(a, b))

    def residual(x: np.ndarray) -> float:
        """In units of the rounding error; LAPACK's tests accept up to 30."""
        return (abs(b - a @ x).sum(0) / (np.linalg.norm(a, 1) * abs(x).sum(0) * np.finfo(float).eps)).max()

    print(f"{path or 'digits'}: {len(a)} x {len(a)} {a.dtype}, 1-norm {np.linalg.norm(a, 1):.6g}")
    print(f"lingraph {ours:9.3f} ms, scaled residual {residual(x):.2g}")
    print(f"NumPy    {theirs:9.3f} ms, scaled residual {residual(np.linalg.solve(a, b)):.2g}")
    if not residual(x) < 30:
        sys.exit("the residual is too large")


if __name__ == "__main__":
    main()
