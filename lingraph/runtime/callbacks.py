"""The Python end of callbacks. A program names a function only by its number, and each call brings its own table."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from lingraph.library_nodes.routine import ROUTINES

#: Each function takes a dict that lasts for the call, and the arrays of its operands and then of its results.
_running: ContextVar[tuple[Sequence[Callable[..., None]], dict[Any, Any]]] = ContextVar("callbacks", default=((), {}))


def with_callbacks(functions: Sequence[Callable[..., None]], run: Callable[..., Any], *args: Any) -> Any:
    """Runs a program. Its results are followed by the arrays that were handed over, of which the first comes last."""
    token = _running.set((functions, memory := dict[Any, Any]()))
    try:
        results = run(*args)
    finally:
        _running.reset(token)
    return (*results, *memory[hand_over][::-1]) if hand_over in memory else results


def hand_over(memory: dict[Any, Any], array: np.ndarray) -> None:
    """The callback for a result that can't be allocated before the call."""
    memory.setdefault(hand_over, []).append(array)


def dispatch(routine: str, settings: tuple[int, ...], threads: int, operands: tuple[tuple[Any, ...], ...]) -> None:
    """What compiled code calls. The arrays lie in its own memory, so none may outlive this."""
    arrays = [np.ndarray(*description) for description in operands]
    if routine:
        length, *ranks = settings
        arrays[1][...] = ROUTINES[routine](arrays[0], length, ranks, threads)
        return
    functions, memory = _running.get()
    if settings[0] >= len(functions):
        raise RuntimeError("this graph has a callback, which runs only in the jit function that it was traced from")
    functions[settings[0]](memory, *arrays)
