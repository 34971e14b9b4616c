"""A matrix node as a straight line of primitives on named arrays."""

from collections import Counter
from dataclasses import dataclass

from lingraph.core.matrix_operation import MatrixOperation, batch_of
from lingraph.core.sizes import Shape, Size, is_fixed, same_shape
from lingraph.core.values import ArrayType, Step, Value, ancestors
from lingraph.library_nodes.base import Composite, Primitive, primitive_of


@dataclass(frozen=True)
class Link:
    """A primitive, with the array at each of its connectors, whether or not anything reads it."""

    primitive: Primitive
    arrays: dict[str, str]
    types: dict[str, ArrayType]

    def cores(self) -> dict[str, str]:
        inputs = [self.types[name] for name in self.primitive.inputs]
        return dict(zip(self.types, self.primitive.cores(*inputs), strict=True))

    def shapes(self) -> dict[str, Shape]:
        """The rows and columns of each operand, by connector."""
        return {name: matrix_part(self.types[name].shape, core, 1) for name, core in self.cores().items()}

    @property
    def batch(self) -> Shape:
        """The batch of its first output."""
        name = self.primitive.outputs[0]
        return batch_of(self.types[name].shape, self.cores()[name])

    def sides_within(self, limit: int) -> bool:
        """Whether its matrices all have fixed numbers of rows and columns, from 1 to `limit`."""
        sides = [side for shape in self.shapes().values() for side in shape]
        return is_fixed(*sides) and bool(0 < min(sides) <= max(sides) <= limit)


def matrix_part(values: Shape, core: str, missing: Size) -> Shape:
    """The last one or two of an operand's extents or strides, as one for rows and one for columns."""
    own = iter(values[len(batch_of(values, core)) :])
    return tuple(missing if letter == "1" else next(own) for letter in core)


def chain_of(node: MatrixOperation, *inputs: ArrayType) -> list[Link]:
    """The primitives that a node runs, as links.

    Its operands go by its connectors' names, and temporaries by others.
    """
    arguments = [*map(Value, inputs)]
    results = node.decompose(*arguments) if isinstance(node, Composite) else node(*arguments)
    steps = ancestors(results)
    names = dict(zip((*arguments, *results), node.inputs + node.outputs, strict=True))
    _work_in_place(steps, names)

    links = []
    for number, step in enumerate(steps):
        primitive = primitive_of(step)
        values = dict(zip(primitive.inputs + primitive.outputs, (*step.inputs, *step.outputs), strict=True))
        arrays = {name: names.setdefault(value, f"{primitive.kernel}{number}{name}") for name, value in values.items()}
        links.append(Link(primitive, arrays, {name: value.type for name, value in values.items()}))
    return links


def _work_in_place(steps: list[Step], names: dict[Value, str]) -> None:
    """Stores a value that will only be overwritten in the array of what overwrites it, which saves a temporary."""
    uses = Counter(value for step in steps for value in step.inputs)
    # An output may alias an argument, so don't store anything in it until the arguments have been read.
    last_read = max(number for number, step in enumerate(steps) if any(value.step is None for value in step.inputs))
    for step in reversed(steps):
        node = primitive_of(step)
        inputs = dict(zip(node.inputs, step.inputs, strict=True))
        for connector, result in zip(node.outputs, step.outputs, strict=True):
            value = inputs.get(node.overwrites.get(connector, ""))
            is_spent = value and value.step in steps[last_read + 1 :] and uses[value] == 1
            if value and is_spent and result in names and same_shape(value.shape, result.shape):
                names.setdefault(value, names[result])
