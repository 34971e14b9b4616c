"""Watches on pandas frames and series. They read the columns directly, since the public way takes 20 µs for each."""

import sys
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from lingraph.core.guards.bytecode import Key
from lingraph.core.guards.watches import Watch, pickled


def is_table(item: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and issubclass(type(item), pandas.DataFrame | pandas.Series)


def columns_read(table: Any, step: str | Key) -> tuple[int, ...] | None:
    """The positions of the columns that this attribute or subscript gives. None if it may read any."""
    if table.ndim == 1 or type(table).__name__ != "DataFrame":
        return None
    if step in ("columns", "index", "shape"):
        return ()
    label = step.value if isinstance(step, Key) else None if hasattr(type(table), step) else step
    position = table.columns.get_loc(label) if isinstance(label, str | int) and label in table.columns else None
    return (position,) if isinstance(position, int) else None


class Table(Watch):
    """The labels of a frame or series, and the values in the columns at `positions`, or else in all."""

    def __init__(self, owner: Any, positions: tuple[int, ...] | None = None) -> None:
        self.owner, self.positions = owner, positions
        self.axes, self.names = list(owner._mgr.axes), self._names()
        # The copy also keeps alive the objects whose addresses stand for them in the contents.
        self.copy = (owner if positions is None else owner.iloc[:, list(positions)]).copy()
        self.contents = [(column.dtype, _content(column)) for column in self._columns()]

    @property
    def place(self) -> Hashable:
        return Table, id(self.owner), self.positions

    def _names(self) -> list[Any]:
        return [*(axis.names for axis in self.owner._mgr.axes), self.owner.name if self.owner.ndim == 1 else None]

    def _columns(self) -> Iterable[Any]:
        if self.owner.ndim == 1:
            return [self.owner._values]
        return map(self.owner._get_column_array, range(len(self.axes[0])) if self.positions is None else self.positions)

    def _has_its_labels(self) -> bool:
        pairs = zip(self.owner._mgr.axes, self.axes, strict=True)
        return all(now is then or now.identical(then) for now, then in pairs) and self._names() == self.names

    def holds(self) -> bool:
        return self._has_its_labels() and all(
            column.dtype == dtype and _has_content(column, content)
            for column, (dtype, content) in zip(self._columns(), self.contents, strict=True)
        )

    def restore(self) -> None:
        if self.positions is None:
            self.owner._update_inplace(self.copy.copy())
            if self.owner.ndim == 1:
                self.owner.name = self.copy.name
        elif self._has_its_labels():
            for at, position in enumerate(self.positions):
                self.owner.isetitem(position, self.copy.iloc[:, at].copy())

    def stored(self) -> Iterable[Any]:
        columns = self._columns() if self._has_its_labels() else [self.owner.to_numpy().ravel()]
        return [item for column in columns if column.dtype == object for item in column]


def _content(column: Any) -> Any:
    array = getattr(column, "_ndarray", column)
    return array.tobytes() if isinstance(array, np.ndarray) else getattr(column, "_pa_array", None) or pickled(column)


def _has_content(column: Any, content: Any) -> bool:
    """An Arrow array never changes, and an array of numbers is compared without a copy."""
    if not isinstance(content, bytes):
        return getattr(column, "_pa_array", None) is content
    if isinstance(column, np.ndarray) and column.dtype.kind in "biufc" and column.flags.c_contiguous:
        return content.startswith(column.data)
    return bool(_content(column) == content)
