"""What is pickled of a compiled function: its source, so that each machine builds it for its own CPU."""

import json
import pickle
import sys
import zlib
from collections.abc import Callable
from typing import Any

import cloudpickle
import dace


def packed(sdfg: dace.SDFG) -> bytes:
    """A graph as compressed JSON."""
    return zlib.compress(json.dumps(sdfg.to_json(), default=dace.serialize.to_json).encode(), 1)


def unpacked(graph: bytes) -> dace.SDFG:
    """The graph that `packed` was given."""
    return dace.SDFG.from_json(json.loads(zlib.decompress(graph)))


def reduction(function: Any, make: Callable[..., Any], *arguments: Any) -> Any:
    """A result for `__reduce__`: the function's name if others can import it by that, and else how to `make` it."""
    found: Any = sys.modules.get(module := getattr(function, "__module__", ""))
    for name in getattr(function, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    if found is function and module != "__main__":
        return function.__qualname__
    return _made, (make, cloudpickle.dumps(arguments))


def _made(make: Callable[..., Any], arguments: bytes) -> Any:
    return make(*pickle.loads(arguments))
