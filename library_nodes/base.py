"""The two kinds of matrix node: primitives, which have kernels, and composites, made of primitives."""

from typing import Any, ClassVar

from dace.properties import Property, make_properties

from lingraph.core.errors import GradientError, GraphError
from lingraph.core.matrix_operation import MatrixOperation
from lingraph.core.operation import EVERY_BACKEND, attributed
from lingraph.core.sizes import Size, least
from lingraph.core.values import ArrayType, Step, Value, ancestors


def flag(description: str, default: bool = False) -> Any:
    """A boolean DaCe property that is part of what a node computes."""
    return Property(dtype=bool, default=default, category="Semantics", desc=description)


class Rectangular(MatrixOperation):
    """A node on an m×n matrix, whose outputs have the size p = min(m, n)."""

    def derived_sizes(self, sizes: dict[str, Size]) -> dict[str, Size]:
        return {"p": least(sizes["m"], sizes["n"])}


class Primitive(MatrixOperation):
    """A matrix node that has a kernel in each of its `backends`."""

    #: The kernel's name in every back end.
    kernel: ClassVar[str]
    #: The class in `cpu/primitives.h` that has it.
    kernel_class: ClassVar[str] = "Primitives"
    backends: ClassVar[tuple[str, ...]] = EVERY_BACKEND
    #: The kernel whose cost curve it follows, if not its own. One that has no curve counts as a plain loop.
    timed_as: ClassVar[str] = ""
    #: The largest sides for which its kernel on tiles is the faster: for one matrix, and in a batch. A tile of
    #: 32×32 reals in lanes takes 64 KB of stack.
    largest_on_stack: ClassVar[tuple[int, int]] = 16, 32

    def options(self) -> dict[str, Any]:
        """The kernel's arguments after its operands, by name: flags, and numbers of the data's dtype."""
        return {}

    @property
    def title(self) -> str:
        return self.kernel

    @property
    def mnemonic(self) -> str:
        return self.kernel

    def routine(self, *inputs: ArrayType) -> str:
        return self.kernel


def primitive_of(step: Step) -> Primitive:
    """The operation of a step in a composite."""
    if not isinstance(step.operation, Primitive):
        raise GraphError(f"a composite is made of primitives, and {step.operation.mnemonic} is not one")
    return step.operation


@make_properties
class Fallible(Primitive):
    """A primitive with a status, `_res`, which is raised unless the graph looks at it."""

    #: What a positive status means, as lg::Cause names it.
    failure: ClassVar[str] = "singular"

    check = flag("Raise on a positive status that the graph doesn't read", True)

    def can_fail(self) -> bool:
        return self.check or "_ipiv" in self.inputs


class OnHost(Fallible):
    """A primitive whose one kernel is for the CPU. In a GPU graph, its operands go to the host and back."""

    kernel_class, backends, largest_on_stack = "MatrixFunctions", ("cpu",), (0, 0)

    def backward(self, inputs: Any, outputs: Any, *gradients: Any) -> Any:
        raise GradientError(f"{self.describe()} has no derivative of its own. Use lg.grad on the solver that it serves")


class Composite(MatrixOperation):
    """A matrix node that is made of primitives. It gets its code, cost and derivative from them."""

    backends = EVERY_BACKEND

    def can_fail(self) -> bool:
        return True

    def decompose(self, *inputs: Value) -> tuple[Value, ...]:
        """The outputs, made by applying primitives to the inputs."""
        raise TypeError(f"{type(self).__name__} has no decomposition")

    def flops(self, *inputs: ArrayType) -> Size:
        steps = ancestors(self.decompose(*map(Value, inputs)))
        return sum(primitive_of(step).flops(*(value.type for value in step.inputs)) for step in steps)

    def lowered(self, *inputs: Value) -> tuple[Value, ...] | None:
        with attributed(origin=self.describe(), **self.named("implementation", "pins", "keep")):
            return self.decompose(*inputs)


class Derived(MatrixOperation):
    """A matrix node that has no kernel and is always `lowered`, but whose `backward` is better than its steps'."""

    backends = ()

    def __init_subclass__(cls) -> None:
        if "unfolded" in vars(cls):  # the name that version 0.1.0 documented
            cls.lowered = vars(cls)["unfolded"]  # type: ignore[method-assign]

    def can_fail(self) -> bool:
        return True
