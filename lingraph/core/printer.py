"""The value graph as text."""

import itertools
from collections.abc import Iterator, Sequence

from lingraph.core.values import ArrayType, Function, Value


def format_function(function: Function, names: Sequence[str] = ()) -> str:
    """A line for each step, as `%0 = operation(operands) {attributes} : types`. `names` are the parameters'.

    An output that nothing reads is `_`. A loop's or branch's bodies follow it, indented.
    """
    return "\n".join(_lines("function", function, names, (f"%{number}" for number in itertools.count())))


def format_type(type_: ArrayType) -> str:
    """A type as text, such as `f64[3,3]`."""
    element = "bool" if type_.dtype.kind == "b" else f"{type_.dtype.kind}{8 * type_.dtype.itemsize}"
    return f"{element}[{','.join(map(str, type_.shape))}]"


def _lines(title: str, function: Function, given: Sequence[str], fresh: Iterator[str]) -> Iterator[str]:
    labels = itertools.chain((f"%{name}" for name in given), fresh)
    names: dict[Value, str] = {value: next(labels) for value in function.parameters}
    yield f"{title}({', '.join(f'{names[x]}: {format_type(x.type)}' for x in function.parameters)}):"
    for step in function.steps:
        operation = step.operation
        names |= {value: next(fresh) if function.users[value] else "_" for value in step.outputs}
        outputs, inputs = (", ".join(names.get(x, "%?") for x in values) for values in (step.outputs, step.inputs))
        attributes = ", ".join(f"{name}={value}" for name, value in operation.attributes().items())
        types = ", ".join(format_type(value.type) for value in step.outputs)
        yield f"  {outputs} = {operation.mnemonic}({inputs}){attributes and f' {{{attributes}}}'} : {types}"
        for name, body in operation.bodies.items():
            yield from (f"    {line}" for line in _lines(name, body, (), fresh))
    yield f"  return {', '.join(names.get(value, '%?') for value in function.results)}".rstrip()
