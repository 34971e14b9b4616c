"""Installs a wheel, an sdist and a git URL, each into a new environment, and runs the quick start there.

`make test-install` runs it. PYTHON and CXX choose the interpreter and the compiler. The wheel has only pip's compiler.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CHECK = """import lingraph, pathlib, sys
package = pathlib.Path(lingraph.__file__).parent
assert package.is_relative_to(sys.prefix) and (package / "py.typed").exists()
assert lingraph.export(abs, -1.0, path="exported").exists()"""


def environment(folder, *packages):
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin" / "pip", "install", "--quiet", *packages], check=True)
    return folder / "bin"


with tempfile.TemporaryDirectory() as name:
    os.chdir(work := Path(name))
    os.environ["LINGRAPH_CACHE_DIR"] = str(work / "cache")
    shutil.copy(ROOT / "samples" / "quick_start.py", work)
    shutil.copytree(
        ROOT, clone := work / "clone", symlinks=True, ignore=shutil.ignore_patterns(".*", "*.egg-info", "__pycache__")
    )
    for command in (["init"], ["add", "."], ["commit", "-m", "All"]):
        subprocess.run(
            ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", *command],
            cwd=clone,
            check=True,
            stdout=subprocess.DEVNULL,
        )
    subprocess.run(
        [environment(work / "tools", "build") / "pyproject-build", "-o", "dist", clone],
        check=True,
        stdout=subprocess.DEVNULL,
    )
    (wheel,), (sdist,) = work.glob("dist/*.whl"), work.glob("dist/*.tar.gz")
    without_compilers = os.environ | {"PATH": str(work / "nothing"), "CXX": ""}
    sources = {f"{wheel}[compiler]": without_compilers, sdist: os.environ, f"git+{clone.as_uri()}": os.environ}
    for number, (source, variables) in enumerate(sources.items()):
        print("From", source, flush=True)
        programs = environment(work / f"user{number}", source)
        for program, *arguments in (["python", "-c", CHECK], ["python", "quick_start.py"], ["lingraph", "doctor"]):
            subprocess.run([programs / program, *arguments], env=variables, check=True)
