"""Several primitives as one composite, so that a batch of small matrices is swept once."""

import json
from typing import Any

from dace.properties import Property

from lingraph.core.errors import GraphError
from lingraph.core.iteration import Axes, IterationSpace
from lingraph.core.values import ArrayType, Function, Value, ancestors
from lingraph.library_nodes.base import Composite, Primitive, primitive_of
from lingraph.library_nodes.expansion import library_node


@library_node
class Fused(Composite):
    """A chain of primitives as one node. `recipe` holds the chain, so that it is saved with the graph."""

    recipe = Property(
        dtype=str,
        default="",
        category="Semantics",
        desc="JSON: the number of inputs; each primitive's kernel, settings and operands; the results. "
        "Operands count the inputs first, and then the outputs of each primitive",
    )

    def __init__(self, name: str, function: Function, **kwargs: Any) -> None:
        values = [*function.parameters, *(value for step in function.steps for value in step.outputs)]
        number = {value: position for position, value in enumerate(values)}
        steps = []
        for step in function.steps:
            node = primitive_of(step)
            steps.append((node.kernel, node.settings() | {"origin": node.origin}, [number[v] for v in step.inputs]))
        self.recipe = json.dumps([len(function.parameters), steps, [number[value] for value in function.results]])
        super().__init__(name, **kwargs)

    @property
    def inputs(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(f"_in{i}" for i in range(json.loads(self.recipe)[0]))

    @property
    def outputs(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(f"_out{i}" for i in range(len(json.loads(self.recipe)[2])))

    @property
    def title(self) -> str:
        return "+".join(kernel for kernel, *_ in json.loads(self.recipe)[1])

    def attributes(self) -> dict[str, Any]:
        return super().attributes() | {"recipe": self.title}

    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        return tuple(value.type for value in self.decompose(*map(Value, inputs)))

    def iteration_space(self, *inputs: ArrayType) -> IterationSpace:
        """The batch, which all its primitives share."""
        parameters = [*map(Value, inputs)]
        results, axes = self.decompose(*parameters), dict[Value, Axes]()
        for step in ancestors(results):
            space = primitive_of(step).iteration_space(*(x.type for x in step.inputs))
            for value, own in zip((*step.inputs, *step.outputs), (*space.inputs, *space.outputs), strict=True):
                axes[value] = tuple(None if i is None or i >= space.batch else i for i in own)
        rank, operands = space.batch, ([axes[x] for x in values] for values in (parameters, results))
        return IterationSpace(space.names[:rank], space.extents[:rank], next(operands), next(operands), batch=rank)

    def decompose(self, *inputs: Value) -> tuple[Value, ...]:
        _, steps, results = json.loads(self.recipe)
        values = list(inputs)
        for kernel, settings, operands in steps:
            values += _primitive(kernel, settings)(*(values[number] for number in operands))
        return tuple(values[number] for number in results)


def _primitive(kernel: str, settings: dict[str, Any]) -> Primitive:
    kinds: list[Any] = [Primitive]
    for kind in kinds:
        kinds += kind.__subclasses__()
        if vars(kind).get("kernel") == kernel:
            node: Primitive = kind(kernel)
            for name, value in settings.items():
                setattr(node, name, kind.__properties__[name].from_json(value))
            return node
    raise GraphError(f"there is no primitive {kernel!r}")
