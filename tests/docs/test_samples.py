"""The samples, the benchmarks' code and the examples in the docs run."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from helpers import regular, thorough

from lingraph.tools.command import main

ROOT = Path(__file__).parents[2]
#: What a Dask worker logs if its cluster closes while a heartbeat is on its way. No result depends on it.
LAST_HEARTBEAT = re.compile(
    r"^.* - distributed\.worker - (?:WARNING - Scheduler was unaware of this worker; shutting down\."
    r"|ERROR - Failed to communicate with scheduler during heartbeat\.\n(?:.*\n)*?.*CommClosedError: .*)\n",
    re.MULTILINE,
)


def run(script, *args):
    done = subprocess.run([sys.executable, ROOT / script, *args], capture_output=True, text=True, check=False)
    done.stderr = LAST_HEARTBEAT.sub("", done.stderr)
    return done


SAMPLES = sorted(path.name for path in ROOT.glob("samples/*.py"))


@pytest.mark.parametrize("name", [name if name == "quick_start.py" else thorough(name) for name in SAMPLES])
def test_a_sample_passes_its_own_check(name):
    done = run(f"samples/{name}")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        thorough(scipy.sparse.coo_array(regular(5, dtype="complex128")), "5 x 5 complex128"),
        (np.array([[2, 1], [1, 3]]), "2 x 2 float64"),
        (np.ones((2, 3)), "must be square"),
        (np.ones((2, 2)), "it is singular"),
    ],
)
def test_a_matrix_market_file(tmp_path, matrix, message):
    scipy.io.mmwrite(tmp_path / "a.mtx", matrix)
    done = run("samples/solve_matrix.py", tmp_path / "a.mtx")
    assert message in (done.stderr if done.returncode else done.stdout)
    assert "Traceback" not in done.stderr


PAGES = [path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in path.read_text()]


@pytest.mark.thorough
@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_the_examples_in_a_page(page, tmp_path, monkeypatch):
    """Its Python runs first, as one script, and then its commands. Those for `make` and `pip` are CI's own."""
    monkeypatch.chdir(tmp_path)
    python, shell = ("\n".join(re.findall(f"```{x}\n(.*?)```", page.read_text(), re.DOTALL)) for x in ("python", "sh"))
    if "import torch" in python:
        pytest.importorskip("torch", reason="it needs PyTorch, which `make test-torch` installs")
    (script := tmp_path / "examples.py").write_text(python)
    done = run(script)
    assert (done.returncode, done.stderr) == (0, "")
    for program, *arguments in map(shlex.split, shell.splitlines()):
        assert program in ("make", "pip") or (program, main(arguments)) == ("lingraph", 0)
