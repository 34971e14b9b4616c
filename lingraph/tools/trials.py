"""Tries candidates in another process, so that one which crashes or hangs costs only its own turn."""

import contextlib
import math
import signal
import subprocess
import sys
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import dace
import numpy as np

from lingraph.runtime.compile import program_of
from lingraph.runtime.cuda import device
from lingraph.tools.sample_inputs import example_arguments
from lingraph.tools.timing import let_threads_rest, looping, median_seconds
from lingraph.transforms.options import Options


class Outcome(NamedTuple):
    """The time of one candidate, or why it failed."""

    #: Infinite for a candidate that has a problem.
    seconds: float
    problem: str = ""


class Trials:
    """Times candidates in a worker process, so that one that crashes or hangs doesn't end the tuning."""

    #: The seconds after which a candidate counts as hung.
    patience = 600.0

    def __init__(self, target: str, budget: float) -> None:
        self.target, self.budget = target, budget
        self._worker: tuple[subprocess.Popen[bytes], Any] | None = None

    def __call__(self, candidate: dace.SDFG, reference: dace.SDFG) -> Outcome:
        """Tries `candidate` against `reference`. Both are graphs of one node that runs `repeats` times."""
        process, connection = self._worker = self._worker or self._start()
        try:
            connection.send((candidate.to_json(), reference.to_json(), self.target, self.budget))
            if connection.poll(self.patience):
                return Outcome(*connection.recv())
            problem = f"it did not end in {self.patience:g} s"
        except (EOFError, OSError):
            problem = f"it crashed with status {process.wait()}"
        self.close()
        return Outcome(math.inf, problem)

    @staticmethod
    def _start() -> tuple[subprocess.Popen[bytes], Any]:
        # multiprocessing's own workers would run the user's script again.
        mine, theirs = Pipe()
        with theirs:
            code = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve({theirs.fileno()})"
            return subprocess.Popen([sys.executable, "-c", code, *sys.path], pass_fds=[theirs.fileno()]), mine

    def close(self) -> None:
        if self._worker:
            process, connection = self._worker
            process.kill()
            process.wait()
            connection.close()
            self._worker = None


def serve(descriptor: int) -> None:
    """The worker's main loop: answers requests for trials on this connection until it closes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the tuner ends it
    with Connection(descriptor) as connection, contextlib.suppress(EOFError):
        while True:
            request = connection.recv()
            try:
                outcome = _try(*request)
            except Exception as error:  # noqa: BLE001 - whatever it is, the candidate has failed
                outcome = Outcome(math.inf, f"{type(error).__name__}: {error}")
            connection.send(tuple(outcome))


def _try(candidate: Any, reference: Any, target: str, budget: float) -> Outcome:
    results = []
    for sdfg in map(dace.SDFG.from_json, (reference, candidate)):
        arguments = example_arguments(sdfg, {"repeats": 1}, target == "cuda")
        (run := looping(program_of(sdfg, Options(target, optimize=False)), arguments))(1)
        results.append({name: device.to_host(x) for name, x in arguments.items() if name != "repeats"})
    expected, got = map(_comparable, results)
    if wrong := [name for name in expected if not _agree(got[name], expected[name])]:
        return Outcome(math.inf, f"its {wrong[0]} is wrong")
    let_threads_rest()
    return Outcome(median_seconds(run, budget))


def _comparable(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The outputs in a form that kernels agree on: vectors are multiplied together, since their signs may differ."""
    if "v" in arrays:
        return arrays | {"v": arrays["v"] * arrays["w"][..., None, :] @ arrays["v"].conj().mT}
    if "u" in arrays:
        rank = arrays["s"].shape[-1]
        product = arrays["u"][..., :rank] * arrays["s"][..., None, :] @ arrays["vh"][..., :rank, :]
        return arrays | {"u": product, "vh": product}
    return arrays


def _agree(got: np.ndarray, expected: np.ndarray) -> bool:
    if got.dtype.kind not in "fc":
        return np.array_equal(got, expected)
    tolerance = np.finfo(got.dtype).eps ** 0.5 * np.abs(expected).max(initial=0)
    return bool(np.abs(got - expected).max(initial=0) <= tolerance)
