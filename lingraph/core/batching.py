"""An operand of a step under `vmap`."""

from typing import NamedTuple

from lingraph.core.structure import broadcast_to, reshape
from lingraph.core.values import ArrayType, Value


class Batched(NamedTuple):
    """An operand under `vmap`. Its `value` has a leading batch axis, unless it is the same for all entries."""

    value: Value
    #: The type of one entry, which is what the step took before it was batched.
    entry: ArrayType
    #: How many entries the batch has.
    size: int

    @property
    def is_mapped(self) -> bool:
        return self.value.type.ndim > self.entry.ndim

    def stacked(self) -> Value:
        """The value with a batch axis, along which it is repeated if it had none."""
        return broadcast_to(self.value, (self.size, *self.entry.shape))

    def padded(self, count: int) -> Value:
        """The value with `count` axes of extent 1 after its batch axis, so that it broadcasts with other operands."""
        return reshape(self.value, (self.size, *[1] * count, *self.entry.shape)) if self.is_mapped else self.value
