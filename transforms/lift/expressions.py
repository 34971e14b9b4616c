"""The Python of tasklets and conditions, with the meaning that it has as DaCe's C++."""

from __future__ import annotations

import ast
from collections.abc import Callable

import numpy as np

from lingraph.core.values import BOOL, NUMBERS, Value
from lingraph.library_nodes.elementwise import cast, evaluate, full
from lingraph.transforms.lift.frame import Barrier, require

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
CASTS = {dtype.name: dtype for dtype in NUMBERS}
INT = np.dtype("int32")


def _common(*values: Value) -> list[Value]:
    """C++'s usual conversions: an integer takes the precision of a floating-point number beside it."""
    inexact = [value.dtype for value in values if value.dtype.kind in "fc"]
    require(inexact or all(value.dtype.kind != "u" for value in values), "unsigned arithmetic")
    dtype = np.result_type(*inexact) if inexact else np.result_type(INT, *(value.dtype for value in values))
    return [cast(value, dtype) for value in values]


def translate(node: ast.expr, lookup: Callable[[str], Value]) -> Value:
    def of(part: ast.expr) -> Value:
        return translate(part, lookup)

    match node:
        case ast.Name(name) | ast.Subscript(ast.Name(name), ast.Constant(0)):
            return lookup(name)
        case ast.Constant(bool() | float() as number):
            return full((), number, np.dtype(type(number)))
        case ast.Constant(int() as number) if abs(number) < 2**31:
            return full((), number, INT)
        case ast.BinOp(left, ast.Pow(), ast.Constant(2)):
            (base,) = _common(of(left))
            return evaluate("square", base.dtype, base)
        case ast.BinOp(left, operator, right) if type(operator) in ARITHMETIC:
            a, b = _common(of(left), of(right))
            require(a.dtype.kind in "fc" or not isinstance(operator, ast.Div), "integer division")
            return evaluate(ARITHMETIC[type(operator)], a.dtype, a, b)
        case ast.UnaryOp(ast.USub(), operand):
            (a,) = _common(of(operand))
            return evaluate("negative", a.dtype, a)
        case ast.UnaryOp(ast.Not(), operand):
            return evaluate("logical_not", BOOL, of(operand))
        case ast.Compare(left, [operator], [right]) if type(operator) in COMPARISONS:
            return evaluate(COMPARISONS[type(operator)], BOOL, *_common(of(left), of(right)))
        case ast.BoolOp(operator, [first, *rest]):
            truth = of(first)
            for part in rest:
                truth = evaluate(
                    "logical_and" if isinstance(operator, ast.And) else "logical_or", BOOL, truth, of(part)
                )
            return truth
        case ast.IfExp(test, yes, no):
            a, b = _common(of(yes), of(no))
            return evaluate("where", a.dtype, cast(of(test), BOOL), a, b)
        case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("dace" | "math"), name), [argument], []):
            return _call(name, of(argument))
    raise Barrier(f"the expression {ast.unparse(node)}")


def _call(name: str, a: Value) -> Value:
    if name in CASTS:
        return cast(a, CASTS[name])
    if name == "abs" and a.dtype.kind == "f":
        return evaluate("absolute", a.dtype, a)
    require(name in ANALYTIC and a.dtype.kind in "fc", f"the function {name}")
    return evaluate(name, a.dtype, a)
