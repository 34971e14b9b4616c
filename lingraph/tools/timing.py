"""Timing a call, and showing progress."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def check_budget(budget: float) -> None:
    """Raises ValueError unless the budget is a positive, finite number of seconds."""
    if not 0 < budget < math.inf:
        raise ValueError(f"the budget must be a positive number of seconds, not {budget!r}")


def median_seconds(run: Callable[[int], Any], budget: float) -> float:
    """The median time of one repetition, over `budget` seconds and after a warm-up.

    `run(count)` must make `count` repetitions, and return when they are done.
    """

    def timed(count: int) -> float:
        start = time.perf_counter()
        run(count)
        return time.perf_counter() - start

    timed(count := 1)
    while (elapsed := timed(count)) < min(budget / 10, 1e-3):
        count *= 4
    samples = [elapsed]
    while len(samples) < 3 or sum(samples) < budget:
        samples.append(timed(count))
    return statistics.median(samples) / count


def repeating(call: Callable[[], Any]) -> Callable[[int], None]:
    """A function that makes `call` a given number of times."""

    def run(count: int) -> None:
        for _ in range(count):
            call()

    return run


def looping(program: Callable[..., Any], arguments: Mapping[str, Any]) -> Callable[[int], Any]:
    """A `run` for `median_seconds`, for a graph that runs `repeats` times by itself."""
    return lambda count: program(**{**arguments, "repeats": count})


def let_threads_rest() -> None:
    """Waits for OpenBLAS's idle threads, which spin for a tenth of a second and would slow the next timing."""
    time.sleep(0.15)


def progress(items: Iterable[Item], title: str) -> Iterable[Item]:
    """The items, with a progress bar if standard error is a terminal."""
    return tqdm(list(items), title, leave=False, disable=None)  # type: ignore[no-any-return]
