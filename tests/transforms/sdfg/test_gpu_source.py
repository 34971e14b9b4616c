"""Expanding for the GPU and reading the source, which need no GPU and no toolkit."""

import re
import subprocess
import sys

import dace
import numpy as np
import pytest
from cases import Suite, everything
from helpers import b, k, n, new_graph, one_node, unary, wire

import lingraph as lg
from lingraph import library_nodes as nodes
from lingraph.runtime.cuda import toolkit


@pytest.mark.parametrize("symbols", [{}, {2: b, 3: n, 4: k}], ids=["small", "any size"])
def test_an_expanded_graph_is_valid_and_all_on_the_gpu(symbols):
    sdfg = Suite(everything((2,), 3, 4, "float32", every_option=False)[::3], symbols=symbols).sdfg
    before, expanded = sdfg.to_json(), lg.expand(sdfg, "cuda")
    expanded.validate()
    assert sdfg.to_json() == before
    assert not any(isinstance(node, dace.nodes.LibraryNode) for node, _ in expanded.all_nodes_recursive())
    assert {array.storage for *_, array in expanded.arrays_recursive()} == {dace.StorageType.GPU_Global}
    code = lg.source(expanded)
    assert ("cusolverDnSgetrf" in code, "__global__" in code) == (bool(symbols), not symbols)
    assert "Memcpy" not in code


def test_a_library_is_used_where_it_is_asked_for():
    code = lg.source(unary(nodes.Cholesky("cholesky"), (3, 3), "cuSolverDn"))
    assert all(word in code for word in ("cudaMemcpyHostToDevice", "cusolverDnDpotrf", "cudaMemcpyDeviceToHost"))


def test_counts_of_threads_beyond_32_bits():
    sdfg = one_node(nodes.Transpose("turn"), {"_inp": "A"}, {"_out": "X"}, A=(2**17, 2**18), X=(2**18, 2**17))
    assert f"dim3({2**35 // 256}, 1, 1)" in lg.source(sdfg, "cuda", optimize=False)
    small = dace.symbol("small", dace.int32)
    code = lg.source(unary(nodes.Transpose("turn"), (small, small)), "cuda")
    assert re.search(r"dim3\([^;]*int64\(small\)", code)


def test_what_cannot_go_to_the_gpu_is_refused():
    with pytest.raises(lg.GraphError, match="was expanded for the CPU"):
        lg.expand(lg.expand(unary(nodes.Inv("inv"), (3, 3))), "cuda")
    sdfg = new_graph(A=(b, n, n))
    state, matrix = sdfg.add_state(), "A[i, 0:n, 0:n]"
    scope = state.add_map("each", {"i": "0:b"}, dace.ScheduleType.GPU_Device)
    wire(state, nodes.Inv("inv"), {"_ain": matrix}, {"_aout": matrix}, scope=scope)
    with pytest.raises(lg.GraphError, match="Inv 'inv' is in a GPU map"):
        lg.expand(sdfg, "cuda")
    sdfg.add_stream("S", dace.float64, transient=True)
    with pytest.raises(lg.GraphError, match="S is a Stream"):
        lg.expand(sdfg, "cuda")


def test_no_cupy():
    code = "import sys; sys.modules['cupy'] = None; import lingraph as lg; lg.jit(abs, target='cuda')(1.0)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert "DeviceError: the GPU needs CuPy" in done.stderr


NVCC, CRT = ["bin/nvcc"], ["include/crt/host_config.h"]
RUNTIME = ["include/cuda_runtime.h", "lib/libcudart.so.13"]
MATH = ["include/cublas_v2.h", "include/cusolverDn.h", "lib/libcublas.so.13", "lib/libcusolver.so.12"]


@pytest.fixture
def toolkit_among(tmp_path, monkeypatch):
    """Takes the files of each place, in the order of the search."""

    def find(**places):
        for file in (tmp_path / place / name for place, names in places.items() for name in names):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text("#!/bin/sh\n")
            file.chmod(0o700)
        monkeypatch.setattr(toolkit, "_roots", lambda: [tmp_path / place for place in places])
        found = toolkit.toolkit()
        return [path.relative_to(tmp_path).parts[0] for path in (found.nvcc, *found.include_folders, *found.libraries)]

    return find


def test_all_parts_come_from_one_toolkit(toolkit_among):
    places = {"wheels": RUNTIME + MATH, "bare": NVCC + RUNTIME + MATH, "system": NVCC + CRT + RUNTIME + MATH}
    assert toolkit_among(**places) == ["system"] * 5


def test_a_toolkit_without_the_libraries_takes_those_of_its_version(toolkit_among):
    places = {"old": [x.replace(".13", ".12") for x in MATH], "wheels": RUNTIME + MATH, "system": NVCC + CRT + RUNTIME}
    assert toolkit_among(**places) == ["system", "system", "wheels", "wheels", "wheels", "system"]


@pytest.mark.parametrize(
    ("system", "cause"),
    [
        ([], "nvcc was not found"),
        (NVCC, "system/bin/nvcc lacks one of cuda_runtime.h, crt/host_config.h"),
        (NVCC + CRT + [x.replace(".13", ".12") for x in RUNTIME], "nvcc has no cuBLAS and cuSOLVER for CUDA 12"),
    ],
)
def test_parts_that_do_not_belong_together_are_no_toolkit(toolkit_among, system, cause):
    with pytest.raises(lg.BuildError, match=f"No CUDA toolkit: .*{cause}.*CUDA_HOME"):
        toolkit_among(wheels=RUNTIME + MATH, system=system)


def test_a_traced_function_is_shown_without_a_gpu():
    f = lg.jit(lambda a: np.linalg.inv(a).sum(), target="cuda")
    assert lg.source(f.to_sdfg(np.eye(4)), "cuda").count("__global__") == 1


@pytest.mark.parametrize(("target", "kernels"), [("cpu", 0), ("cuda", 2)])
def test_a_traced_graph_with_a_sum_between_batched_nodes_can_be_lowered_again(target, kernels):
    traced = lg.jit(lambda a, x: np.linalg.solve(a + a @ a.mT, x)).to_sdfg(np.ones((9, 24, 24)), np.ones((9, 24, 3)))
    assert lg.source(traced, target).count("__global__") == kernels
