"""What runs on a worker."""

import contextlib
import functools
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from lingraph.core.errors import NumericalError
from lingraph.runtime import libraries
from lingraph.runtime.build import import_lapack
from lingraph.runtime.compile import program_of
from lingraph.runtime.failures import batch_index
from lingraph.runtime.packing import unpacked
from lingraph.runtime.program import Program
from lingraph.transforms.options import Options
from lingraph.transforms.partition.blocks import tag
from lingraph.transforms.partition.operands import Span
from lingraph.transforms.planner.cost_model import CostModel
from lingraph.transforms.sdfg.planning import plan_the_rest

_building, _counting = threading.Lock(), threading.Lock()
#: The BLAS thread limit of each running task. The first holds the original setting.
_limits: list[Any] = []


@dataclass(frozen=True)
class Shipped:
    """A task's graph. It is built where it runs, for that CPU."""

    graph: bytes
    on_failure: str
    shapes: tuple[tuple[int, ...], ...]
    batches: tuple[Sequence[Span], ...]

    def __call__(self, position: Sequence[int], *blocks: Any) -> tuple[np.ndarray, ...]:
        with _building:
            program = _program(self.graph, self.on_failure)
        try:
            with _one_thread():
                results = program(*(np.atleast_1d(x) for x in (*position, *blocks)))
        except ValueError as error:
            raise self._in_the_whole(error, position) from None
        return tuple(result.reshape(shape) for result, shape in zip(results, self.shapes, strict=True))

    def _in_the_whole(self, error: ValueError, position: Sequence[int]) -> ValueError:
        for number, batch in enumerate(self.batches):
            if (mark := tag(number)) in str(error):
                message = str(error).replace(mark, "")
                if not isinstance(error, NumericalError):
                    return type(error)(message)
                firsts = (0 if span.grid is None else position[span.grid] * span.size for span in batch)
                index = tuple(first + i for first, i in zip(firsts, error.index, strict=True))
                message = message.replace(batch_index(error.index), batch_index(index))
                return type(error)(message, error.node.replace(mark, ""), index, error.status)
        return error


@functools.lru_cache(256)
def _program(graph: bytes, on_failure: str) -> Program:
    plan_the_rest(sdfg := unpacked(graph), CostModel())
    return program_of(sdfg, Options(optimize=False, on_failure=on_failure))


@functools.cache
def _thread_pools() -> ThreadpoolController:
    libraries.runtime()  # brings OpenMP
    import_lapack()
    return ThreadpoolController()


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    """Limits OpenMP and BLAS to one thread, because the worker's own threads already fill its cores.

    OpenMP has a limit for each thread, and BLAS one for the process.
    """
    with _counting:
        _limits.append(_thread_pools().select(user_api="blas").limit(limits=1))
    try:
        with _thread_pools().select(user_api="openmp").limit(limits=1):
            yield
    finally:
        with _counting:
            _limits.pop().restore_original_limits()


def combined(how: str, *parts: np.ndarray) -> np.ndarray:
    """Combines partial results with the NumPy function named `how`, or for "qr", as the R of the stacked parts."""
    if how == "qr":
        with _one_thread():
            return np.asarray(np.linalg.qr(np.concatenate(parts, -2), "r"))
    with np.errstate(all="ignore"):
        return np.asarray(functools.reduce(getattr(np, how), parts))
