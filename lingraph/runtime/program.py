"""A compiled graph."""

import ctypes
import functools
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from lingraph.core.errors import BuildError
from lingraph.core.sizes import Size
from lingraph.runtime import libraries
from lingraph.runtime.binding import Binding
from lingraph.runtime.build import Job, build
from lingraph.runtime.callbacks import dispatch
from lingraph.runtime.failures import raise_failure
from lingraph.runtime.plan import plan_of


@functools.cache
def _caller() -> SimpleNamespace:
    """The functions of native/caller.h."""
    connect = libraries.runtime().lingraph_connect
    connect.restype = ctypes.py_object
    caller = SimpleNamespace(**connect(ctypes.py_object(dispatch)))
    # The native caller reads arrays without NumPy's headers, so check that it has their layout right.
    probe = np.zeros((3, 10))[:, ::2]
    if caller.inspect(probe) != (probe.ctypes.data, 2, 5, 16, id(probe.dtype), probe.flags.num):
        raise BuildError("this build of Python or NumPy lays out its objects in a way that lingraph doesn't know")
    return caller


class Program:
    """A compiled graph. It takes arrays by name, writes its outputs in place, and returns the `__return` arrays."""

    #: How to make it again, as `lg.compile` did.
    _recipe: tuple[Any, ...]

    def __init__(self, job: Job, conditions: Sequence[Size] = ()) -> None:
        """`replay` takes only calls for which none of the `conditions`, in the graph's symbols, is negative."""
        built, self._conditions = build(job), conditions
        self._signature, self._slots, self._library = built.manifest.signature, built.manifest.slots, built.library
        self._returns_tuple = "__return_0" in self._signature.results
        entry = ctypes.cast(built.library.lingraph_entry, ctypes.c_void_p).value
        raiser = functools.partial(raise_failure, built.relocate)
        #: Gives a handle, which keeps the program's state between calls.
        self._open = functools.partial(_caller().open, entry, job.options.on_failure == "raise", raiser)
        self._handle = self._open()
        #: Takes a tuple and a dict of arguments. Runs only if a call like it has passed the checks, or gives None.
        self.replay: Callable[..., Any] = functools.partial(_caller().replay, self._handle)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # Arguments just like those of an earlier call need no more than comparing with them.
        results = self.replay(args, kwargs)
        if results is None:
            results = self._check_and_call(args, kwargs)
        return results if self._returns_tuple else results[0] if results else None

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe

    def __repr__(self) -> str:
        return f"<compiled {self._signature.name}({', '.join(self._signature.parameters)})>"

    def _check_and_call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[np.ndarray, ...]:
        binding = self._signature.bind(args, kwargs, self._slots)
        self._remember(binding, args, kwargs)
        self._run(binding.values)
        for name, array in binding.copied_back.items():
            self._signature.arrays[name].assign(array, binding.values[name])
        return tuple(binding.given.get(name, binding.values[name]) for name in self._signature.results)

    def _run(self, values: Mapping[str, Any], handle: Any = None) -> None:
        _caller().run(handle or self._handle, tuple(values[name] for name in self._slots))

    def _remember(self, binding: Binding, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        """Records a checked call so that like calls skip the checks, unless an argument had to be converted."""
        if plan := plan_of(self._signature, binding, self._slots, self._conditions):
            _caller().remember(self._handle, args, kwargs, plan)
