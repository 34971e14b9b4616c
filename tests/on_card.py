"""Runs a smoke test, the tests and the benchmarks on a GPU, within a time budget and with no network.

It needs only the standard library to start, and installs what `make gpu-kit` gathered into a temporary folder.
"""

import argparse
import collections
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
KIT = ROOT / ".gpu-kit"
SMOKE = "tests/cuda/test_smoke.py"
#: What each part may take of the time that is left, in proportion to the parts still to come.
SHARES = {"smoke": 3, "tests": 4, "benchmarks": 3}
#: What a part gets to end in by itself once it is interrupted.
GRACE_SECONDS = 3

DESCRIBE = """
import cupy, dace, numpy, scipy, sys
from lingraph.runtime.cuda.device import architecture
from lingraph.runtime.cuda.toolkit import toolkit
from lingraph.runtime.toolchain import toolchain
print("Python", sys.version.split()[0], *(f"{x.__name__} {x.__version__}" for x in (cupy, dace, numpy, scipy)))
print(*toolchain().command, toolkit().nvcc, *toolkit().include_folders, *toolkit().libraries, sep="\\n")
print("compute capability", architecture(), cupy.cuda.runtime.getDeviceProperties(0)["name"].decode())
"""


def environment(site):
    """With the checkout, and the kit's wheels if there is a kit."""
    if wheels := sorted(KIT.glob("*.whl")):
        options = "--quiet", "--no-index", "--no-deps", "--no-compile", "--root-user-action=ignore", "--target", site
        subprocess.run([sys.executable, "-m", "pip", "install", *options, *wheels], check=True)
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), site, os.environ.get("PYTHONPATH")])),
        "PYTHONUNBUFFERED": "1",
        # The host's other plugins may be slow to load, or write into the folders that tests want left empty.
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }


def command(part, options, results):
    if part == "benchmarks":
        script = "benchmarks/gpu.py", "--rounds", 1
        return [*script, "--jobs", options.jobs, "--results", results, "--matching", options.matching]
    pytest = "-m", "pytest", "-p", "xdist.plugin", "-n", options.jobs, "--dist=worksteal", "-q", "--tb=short", "-ra"
    chosen = [SMOKE] if part == "smoke" else ["tests", "--ignore", SMOKE]
    return [*pytest, "-m", "gpu", "--gpu=card", f"--results={results}", "-k", options.matching, *chosen]


def run(arguments, log, seconds, variables):
    """Gives Python's exit status, or None if its time ran out. No process that it started outlives it."""
    with log.open("w") as output:
        python = [sys.executable, *map(str, arguments)]
        child = subprocess.Popen(python, stdout=output, stderr=output, cwd=ROOT, env=variables, process_group=0)
    try:
        return child.wait(max(seconds - GRACE_SECONDS, 0))
    except subprocess.TimeoutExpired:
        os.killpg(child.pid, signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(GRACE_SECONDS)
        return None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def tally(results):
    counts = collections.Counter(json.loads(line)["outcome"] for line in results.read_text().splitlines())
    return ", ".join(f"{count} {outcome}" for outcome, count in sorted(counts.items())) or "no results"


def main(options):
    """Gives whether every part ran to its end and passed."""
    deadline, folder = time.monotonic() + 60 * options.minutes, options.output.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    summary, parts, statuses = folder / "summary.txt", [part for part in SHARES if part in options.parts], []
    with tempfile.TemporaryDirectory() as site:
        variables = environment(site)
        status = run(["-c", DESCRIBE], summary, deadline - time.monotonic(), variables)
        print(summary.read_text(), end="", flush=True)
        if status != 0:
            sys.exit(f"Nothing was run, because {'the time ran out' if status is None else 'of the error above'}.")
        for number, part in enumerate(parts):
            start, results = time.monotonic(), folder / f"{part}.jsonl"
            seconds = (deadline - start) * SHARES[part] / sum(SHARES[later] for later in parts[number:])
            results.write_text("")
            statuses.append(run(command(part, options, results), folder / f"{part}.log", seconds, variables))
            verdict = {0: "passed", None: "ran out of time"}.get(statuses[-1], f"FAILED, see {part}.log")
            line = f"{part}: {verdict} ({tally(results)}; {time.monotonic() - start:.0f} s)"
            print(line, flush=True)
            with summary.open("a") as file:
                print(line, file=file)
    return all(status == 0 for status in statuses)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=ROOT / "build" / "card", help="the folder for results")
    parser.add_argument("--minutes", type=float, default=9, help="the time budget of the whole run")
    parser.add_argument("--parts", nargs="+", choices=SHARES, default=list(SHARES))
    parser.add_argument("--matching", default="", help="only the tests and benchmarks with this in their names")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="how many build side by side")
    sys.exit(not main(parser.parse_args()))
