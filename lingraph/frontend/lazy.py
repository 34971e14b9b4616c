"""Dask arrays, as tracing sees them. This needs no Dask."""

import math
from typing import Any

import numpy as np

from lingraph.frontend.trees import flatten


def is_lazy(item: Any) -> bool:
    """Whether the item is a Dask array. It doesn't import Dask."""
    return hasattr(item, "__dask_graph__") and hasattr(item, "_meta") and hasattr(item, "chunks")


def with_stand_ins(item: Any) -> Any:
    """The item itself, or if there are Dask arrays in it, a copy with their stand-ins."""
    leaves, tree = flatten(item)
    return tree.build(map(stand_in, leaves)) if any(map(is_lazy, leaves)) else item


def stand_in(item: Any) -> Any:
    """For a Dask array, a NumPy array of its shape and dtype that takes no memory."""
    if not is_lazy(item):
        return item
    if any(map(math.isnan, item.shape)):
        raise ValueError("a Dask array's shape is unknown; call its compute_chunk_sizes() first")
    if type(item._meta) is not np.ndarray and not isinstance(item._meta, np.generic):
        raise TypeError(f"a Dask array's blocks must be NumPy arrays, not {type(item._meta).__name__}")
    return np.broadcast_to(np.zeros((), item.dtype), item.shape)
