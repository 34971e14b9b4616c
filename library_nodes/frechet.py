"""The derivative of a matrix function in one direction."""

from collections.abc import Hashable, Sequence

from lingraph.core.layout import Layout
from lingraph.core.operation import Operation
from lingraph.core.sizes import broadcast
from lingraph.core.values import ArrayType, Value
from lingraph.library_nodes.base import Derived
from lingraph.library_nodes.terms.term import Gradients, Term, run

Blocks = dict[tuple[int, int], Term]


class Frechet(Derived):
    """L(A, E), the derivative of `function` at A in the direction E. It is the corner of f([A E; 0 A])."""

    inputs, outputs = ("_a", "_e"), ("_out",)

    def __init__(self, function: Operation) -> None:
        super().__init__(function.name)
        self.function = function

    def key(self) -> tuple[Hashable, ...]:
        return Frechet, self.function.key()

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "nn", "nn", "nn"

    def lowered(self, *inputs: Value) -> tuple[Value, ...]:
        a, e = map(Term, inputs)
        size = e.map("absolute").sum([-2, -1])  # a large E would cost needless squarings or roots
        size = size.equals(0).where(size.like(1), size)
        whole = run(self.function, _joined({(0, 0): a, (0, 1): e / size, (1, 1): a}))
        return ((_block(whole, 0, 1) * size).value,)

    def backward(self, inputs: Sequence[Term], outputs: Sequence[Term], g: Term) -> Gradients:
        """Ē = L(Aᴴ, Ḡ). For Ā, the same rule is applied to the function of the block matrix."""
        a, e = inputs
        yield e, run(self, a.H, g)
        whole = run(self, _joined({(0, 0): a, (0, 1): e, (1, 1): a}).H, _joined({(0, 1): g}))
        yield a, _block(whole, 0, 0) + _block(whole, 1, 1)


def _place(whole: Term, row: int, column: int, side: int) -> Layout:
    return Layout.dense(whole.shape).sliced(-2, row * side, side).sliced(-1, column * side, side)


def _block(whole: Term, row: int, column: int) -> Term:
    side = whole.shape[-1]
    return whole.view(_place(whole, row, column, side // 2 if isinstance(side, int) else side / 2))


def _joined(blocks: Blocks) -> Term:
    """The matrix of 2×2 blocks, with zeros for those that are not given."""
    *batch, n, _ = broadcast(x.shape for x in blocks.values()) or ()
    whole = next(iter(blocks.values())).like(0, (*batch, 2 * n, 2 * n))
    for (row, column), block in blocks.items():
        whole = whole.updated(_place(whole, row, column, n), block)
    return whole
