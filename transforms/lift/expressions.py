"""The Python of tasklets and conditions, with the meaning that it has as DaCe's C++."""

from __future__ import annotations

import ast
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lingraph.core.structure import reshape
from lingraph.core.values import BOOL, INDEX, NUMBERS, Value
from lingraph.library_nodes.elementwise import cast, evaluate, full
from lingraph.library_nodes.scalar.table import SCALARS
from lingraph.library_nodes.terms.term import Term
from lingraph.transforms.lift.frame import NotLiftable, require

ARITHMETIC = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide"}
COMPARISONS = {
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
}
ANALYTIC = ("exp", "log", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh")
#: DaCe's names for functions that the scalar table calls otherwise.
SYNONYMS = {
    "minimum": ("min", "Min"),
    "maximum": ("max", "Max"),
    "power": ("pow", "ipow", "np_float_pow"),
    "absolute": ("abs", "Abs"),
    "conjugate": ("conj",),
    "sign": ("sign_numpy_2",),
    "remainder": ("py_mod", "PyMod", "Mod"),
    "floor_divide": ("py_floor", "int_floor"),
} | {f"arc{name}": (f"a{name}",) for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")}
CHEAP = ("fabs", "floor", "ceil", "trunc", "rint", "sign", "copysign", "fmax", "fmin", "reciprocal", "real", "imag")
# These differ from DaCe's at NaN, or by more than rounding in special cases. They have NumPy's meaning in a gradient.
LOOSE = {name: name for name, scalar in SCALARS.items() if scalar.is_costly or name in (*CHEAP, "erf")}
LOOSE |= {synonym: name for name, synonyms in SYNONYMS.items() for synonym in synonyms}
CASTS = {dtype.name: dtype for dtype in NUMBERS} | {"double": np.dtype(float)}
INT = np.dtype("int32")


def _common(*values: Value) -> list[Value]:
    """C++'s usual conversions: an integer takes the precision of a floating-point number beside it."""
    inexact = [value.dtype for value in values if value.dtype.kind in "fc"]
    require(inexact or all(value.dtype.kind != "u" for value in values), "unsigned arithmetic")
    dtype = np.result_type(*inexact) if inexact else np.result_type(INT, *(value.dtype for value in values))
    return [cast(value, dtype) for value in values]


class Table(NamedTuple):
    """A range of an array, which a tasklet indexes."""

    value: Value
    #: Where the code that indexes it runs, if not everywhere.
    reached: Term | None = None

    def at(self, indices: Sequence[Value]) -> Value:
        shape = self.value.shape if len(indices) == self.value.type.ndim else [n for n in self.value.shape if n != 1]
        require(len(indices) == len(shape), "an index with too few dimensions")
        position = Term(full((), 0, INDEX))
        for index, extent in zip(indices, (full((), n, INDEX) for n in shape), strict=True):
            wanted = self.reached.where(Term(cast(index, INDEX))).value if self.reached else cast(index, INDEX)
            checked = evaluate("index", INDEX, wanted, extent, origin="a tasklet's index")
            position = position * Term(extent) + Term(checked)
        return evaluate("take", self.value.dtype, reshape(self.value, (self.value.type.size,)), position.value)


def _only_where(choice: Value, holds: bool, lookup: Callable[[str], Any]) -> Callable[[str], Any]:
    """A lookup for one arm of a conditional. Both arms are computed, so indices count only where this one is chosen."""
    mask = Term(cast(choice, BOOL)) if holds else ~Term(cast(choice, BOOL))

    def narrowed(name: str) -> Any:
        found = lookup(name)
        return (
            found._replace(reached=found.reached & mask if found.reached else mask)
            if isinstance(found, Table)
            else found
        )

    return narrowed


def execute(
    statements: Sequence[ast.stmt],
    names: dict[str, Any],
    outputs: Mapping[str, np.dtype],
    lookup: Callable[[str], Any],
    loosely: bool,
) -> None:
    """Adds what the statements assign to `names`. A variable keeps the dtype that it first had."""

    def of(part: ast.expr) -> Value:
        return translate(part, lambda name: names.get(name) or lookup(name), loosely)

    def assign(name: str, value: Value) -> None:
        require(not isinstance(names.get(name), Table), f"an assignment to {name}")
        names[name] = cast(value, outputs.get(name, names.get(name, value).dtype))

    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(name)], expression):
                assign(name, of(expression))
            case ast.AnnAssign(ast.Name(name), ast.Name(dtype) | ast.Attribute(_, dtype), ast.expr() as expression) if (
                dtype in CASTS
            ):
                assign(name, cast(of(expression), CASTS[dtype]))
            case ast.AugAssign(ast.Name(name), operator, expression) if name in names:
                assign(name, of(ast.BinOp(ast.Name(name), operator, expression)))
            case ast.If(test, first, second) if loosely:
                choice, yes, no = Term(cast(of(test), BOOL)), dict(names), dict(names)
                for part, known, holds in ((first, yes, True), (second, no, False)):
                    narrowed = _only_where(choice.value, holds, lambda name: names.get(name) or lookup(name))
                    known |= {name: narrowed(name) for name, x in known.items() if isinstance(x, Table)}
                    execute(part, known, outputs, narrowed, loosely)
                for name in (x for x in yes if x in no and yes[x] is not no[x] and not isinstance(yes[x], Table)):
                    names[name] = choice.where(*map(Term, _common(yes[name], no[name]))).value
            case _:
                raise NotLiftable(f"the statement {ast.unparse(statement)}")


def translate(node: ast.expr, lookup: Callable[[str], Any], loosely: bool) -> Value:
    """The value of a tasklet's Python expression. `lookup` gives the meaning of each name."""

    def of(part: ast.expr, choice: Value | None = None, holds: bool = True) -> Value:
        return translate(part, _only_where(choice, holds, lookup) if choice else lookup, loosely)

    match node:
        case ast.Subscript(ast.Name(name), index) if isinstance(table := lookup(name), Table):
            return table.at([of(part) for part in (index.elts if isinstance(index, ast.Tuple) else [index])])
        case ast.Name(name) | ast.Subscript(ast.Name(name), ast.Constant(0)):
            value: Value = lookup(name)
            require(isinstance(value, Value), f"the range {name} as a number")
            return value
        case ast.Attribute(ast.Name("math"), "pi" | "e" as name):
            return full((), getattr(math, name), np.dtype(float))
        case ast.UnaryOp(ast.UAdd(), operand):
            return of(operand)
        case ast.Constant(bool() | float() | complex() as number):
            return full((), number, np.dtype(type(number)))
        case ast.Constant(int() as number) if abs(number) < 2**31:
            return full((), number, INT)
        case ast.BinOp(left, ast.Pow(), ast.Constant(2)):
            (base,) = _common(of(left))
            return evaluate("square", base.dtype, base)
        case ast.BinOp(left, ast.Pow() | ast.Mod() | ast.FloorDiv() as operator, right) if loosely:
            a, b = _common(of(left), of(right))
            require(
                a.dtype.kind in "fc" or not isinstance(operator, ast.Pow), "an integer power; make the base a float"
            )
            name = {ast.Pow: "power", ast.Mod: "fmod", ast.FloorDiv: "floor_divide"}[type(operator)]
            return evaluate(name, a.dtype, a, b)
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), [_, *_] as arguments, []) if loosely and name in LOOSE:
            first_term, *others = map(Term, _common(*map(of, arguments)))
            needs_floats = SCALARS[LOOSE[name]].is_costly and LOOSE[name] not in ("remainder", "floor_divide")
            if needs_floats and first_term.dtype.kind not in "fc":
                first_term = first_term.astype(np.dtype(float))
            if not others:
                return first_term.map(LOOSE[name]).value
            return functools.reduce(lambda a, b: a.map(LOOSE[name], b), others, first_term).value
        case ast.BinOp(left, operator, right) if type(operator) in ARITHMETIC:
            a, b = _common(of(left), of(right))
            if isinstance(operator, ast.Div) and a.dtype.kind not in "fc":  # which rounds towards 0
                require(loosely, "integer division")
                return (Term(a) - Term(a).map("fmod", Term(b))).map("floor_divide", Term(b)).value
            return evaluate(ARITHMETIC[type(operator)], a.dtype, a, b)
        case ast.UnaryOp(ast.USub(), operand):
            (a,) = _common(of(operand))
            return evaluate("negative", a.dtype, a)
        case ast.UnaryOp(ast.Not(), operand):
            return evaluate("logical_not", BOOL, of(operand))
        case ast.Compare(left, [operator], [right]) if type(operator) in COMPARISONS:
            return evaluate(COMPARISONS[type(operator)], BOOL, *_common(of(left), of(right)))
        case ast.Call(ast.Name("float"), [argument], []) if loosely:
            return cast(of(argument), np.dtype("float32"))  # C++'s
        case ast.BoolOp(operator, [first, *rest]):
            truth, is_and = of(first), isinstance(operator, ast.And)
            for part in rest:
                truth = evaluate("logical_and" if is_and else "logical_or", BOOL, truth, of(part, truth, is_and))
            return truth
        case ast.IfExp(test, yes, no):
            choice = cast(of(test), BOOL)
            a, b = _common(of(yes, choice), of(no, choice, False))
            return evaluate("where", a.dtype, choice, a, b)
        case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("dace" | "math"), name), [argument], []):
            return _call(name, of(argument))
    raise NotLiftable(f"the expression {ast.unparse(node)}")


def _call(name: str, a: Value) -> Value:
    if name in CASTS:
        return cast(a, CASTS[name])
    if name == "abs" and a.dtype.kind == "f":
        return evaluate("absolute", a.dtype, a)
    require(name in ANALYTIC and a.dtype.kind in "fc", f"the function {name}")
    return evaluate(name, a.dtype, a)
