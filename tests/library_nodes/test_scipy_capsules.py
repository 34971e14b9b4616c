"""SciPy's routines are called only if they take the integers that lingraph passes."""

import subprocess
import sys

# It gives dgetrf the name that it has in an ILP64 build.
SCRIPT = """
import ctypes, numpy as np, lingraph as lg
from scipy.linalg.cython_lapack import __pyx_capi__ as capsules
from helpers import apply, n, unary

name, rename = ctypes.pythonapi.PyCapsule_GetName, ctypes.pythonapi.PyCapsule_SetName
name.restype, capsule = ctypes.c_char_p, ctypes.py_object(capsules["dgetrf"])
inverse, right = lg.compile(unary(lg.library_nodes.Inv("inv"), (n, n), "OpenBLAS")), name(capsule)
for signature in (right.replace(b"int *", b"int64_t *"), right.replace(b"int *)", b"long *)"), right):
    rename(capsule, signature)
    try:
        print(np.allclose(apply(inverse, 2 * np.eye(100)), np.eye(100) / 2), flush=True)
    except ValueError as error:
        print(error)
"""


def test_routines_with_64_bit_integers_are_refused(request, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(request.path.parents[1] / "support"), prepend=":")
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=False)
    assert done.stderr == ""
    *refusals, result = done.stdout.splitlines()
    assert ["don't take 32-bit integers" in line and "ILP64" in line for line in refusals] == [True, True]
    assert result == "True"
