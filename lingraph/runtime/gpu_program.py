"""A compiled graph that uses the GPU."""

import itertools
import numbers
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from lingraph.core.sizes import Size
from lingraph.runtime.binding import Binding
from lingraph.runtime.build import Job
from lingraph.runtime.cuda import device
from lingraph.runtime.cuda.libraries import load_device
from lingraph.runtime.cuda.toolkit import toolkit
from lingraph.runtime.program import Program

MOST_PLANS = 4096


class Plan(NamedTuple):
    """A call that passed the checks, kept so that calls just like it can skip them."""

    #: The parameter that each argument is for.
    names: list[str]
    numbers: dict[str, np.ndarray]
    makers: dict[str, Callable[[], Any]]
    #: The pairs of arrays that must not overlap.
    apart: list[tuple[str, str]]
    device: int


class GpuProgram(Program):
    """A compiled GPU graph. A call runs on its arguments' device and on CuPy's current stream there.

    It returns when the GPU has finished, with CuPy arrays unless all were NumPy's.
    """

    def __init__(self, job: Job, conditions: Sequence[Size] = ()) -> None:
        super().__init__(job, conditions)
        self._plans: dict[Hashable, Plan] = {}
        self._ndarray, self.replay = device.cupy().ndarray, self._follow_plan
        self._handles: dict[int, Any] = defaultdict(self._open)
        self._choose_place = load_device(toolkit()).lingraph_choose_place

    def _key(self, names: Iterable[str], values: Iterable[Any]) -> Hashable:
        """The key under which a call is remembered, or None unless all its arguments are CuPy arrays and numbers."""
        kinds: list[Any] = [*names]
        for x in values:
            if type(x) is self._ndarray:
                kinds.append((x.shape, x.strides, x.dtype, x.data.device_id, x.data.ptr % x.itemsize))
            elif type(x) is float:
                kinds.append(float)
            elif isinstance(x, numbers.Number | np.bool_):
                kinds.append((type(x), repr(x)))
            else:
                return None
        return tuple(kinds)

    def _follow_plan(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Any, ...] | None:
        given = (*args, *kwargs.values())
        if (plan := self._plans.get(self._key(kwargs, given))) is None:
            return None
        values: dict[str, Any] = dict(plan.numbers)
        for name, x in zip(plan.names, given, strict=True):
            if type(x) is self._ndarray:
                values[name] = x
            elif type(x) is float:
                values[name] = np.array(x, values[name].dtype)
        if any(device.overlap(values[a], values[b]) for a, b in plan.apart):
            return None
        with nullcontext() if device.current() == plan.device else device.cupy().cuda.Device(plan.device):
            results = {name: make() for name, make in plan.makers.items()}
            self._run(values | results)
        return tuple(results.values())

    def _check_and_call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        given = (*args, *kwargs.values())
        with device.holding(given):
            results = super()._check_and_call(args, kwargs)
            device.wait_for_current_stream()  # for the copies back into strided outputs
        return results if any(map(device.is_gpu_array, given)) else tuple(map(device.to_host, results))

    def _run(self, values: Mapping[str, Any], handle: Any = None) -> None:
        self._choose_place(number := device.current(), device.cupy().cuda.get_current_stream().ptr)
        addresses = {name: x if isinstance(x, np.ndarray) else x.data.ptr for name, x in values.items()}
        super()._run(addresses, self._handles[number])

    def _remember(self, binding: Binding, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        """Records a checked call so that like calls skip the checks, unless an argument had to be converted."""
        signature, key = self._signature, self._key(kwargs, (*args, *kwargs.values()))
        arrays = [name for name in binding.given if name in signature.arrays]
        as_given = all(binding.values[name] is binding.given[name] and name not in signature.results for name in arrays)
        if key is None or not arrays or not as_given or not binding.given.keys() <= binding.values.keys():
            return
        written = {name for name in arrays if signature.arrays[name].written}
        if len(self._plans) >= MOST_PLANS:
            self._plans = {}
        self._plans[key] = Plan(
            list(binding.given),
            {name: value for name, value in binding.values.items() if name not in signature.arrays},
            {name: binding.makers[name] for name in signature.results},
            [pair for pair in itertools.combinations(arrays, 2) if written.intersection(pair)],
            device.current(),
        )
