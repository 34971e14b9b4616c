"""Gives arithmetic on the symbols of a `@dace.program` the meaning that it has in Python.

DaCe's front end converts data before it divides, but not symbols, so C++ would round `i / n` towards zero.
Tasklets and conditions that were written by hand keep the meaning that DaCe gives them.
"""

import ast
import re
from collections.abc import Container

import dace
from dace.properties import CodeBlock
from dace.sdfg.state import ConditionalBlock, LoopRegion

#: The names that the front end gives to a tasklet's result, to `if` and `while` blocks, and to their conditions.
RESULT, BLOCK, CONDITION = "__out", re.compile(r"(if|while)_\d+.*"), re.compile(r"__tmp\d+.*")
INTEGER_FUNCTIONS = {"Min", "Max", "Mod", "PyMod", "Abs", "min", "max", "abs", "int_floor", "int_ceil"}


def use_python_arithmetic(sdfg: dace.SDFG) -> None:
    """Rewrites a `@dace.program`'s arithmetic on integer symbols so that C++ computes what Python would."""
    for graph in sdfg.all_sdfgs_recursive():
        inexact = {name for name, dtype in graph.symbols.items() if dtype.as_numpy_dtype().kind in "fc"}
        others = {*graph.arrays, *inexact, *(name for name, x in graph.constants.items() if not isinstance(x, int))}
        for block in graph.all_control_flow_blocks():
            if isinstance(block, dace.SDFGState):
                for node in block.nodes():
                    if isinstance(node, dace.nodes.Tasklet) and [*node.out_connectors] == [RESULT]:
                        _rewrite(node.code, others | node.in_connectors.keys())
            elif isinstance(block, ConditionalBlock) and BLOCK.fullmatch(block.label):
                for condition, _ in block.branches:
                    _rewrite(condition, others)
            elif isinstance(block, LoopRegion) and BLOCK.fullmatch(block.label):
                _rewrite(block.loop_condition, others)
        for edge in graph.all_interstate_edges():
            for name, value in edge.data.assignments.items():
                if CONDITION.fullmatch(name) and _rewrite(code := CodeBlock(value), others):
                    edge.data.assignments[name] = code.as_string


def _rewrite(code: CodeBlock | None, others: Container[str]) -> bool:
    """Rewrites one piece of code, and gives whether it changed. `others` are the names that are no integer symbols."""
    if code is None or code.language != dace.Language.Python or len(code.code) != 1:
        return False
    before = ast.dump(code.code[0])
    code.code = [ast.fix_missing_locations(_AsInPython(others).visit(code.code[0]))]
    return ast.dump(code.code[0]) != before


class _AsInPython(ast.NodeTransformer):
    def __init__(self, others: Container[str]) -> None:
        self.others = others

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        divides = isinstance(node.op, ast.Div) and self._is_integer(node.right)
        # DaCe's power of an integer is an integer, which is right only for exponents that are natural numbers.
        may_be_negative = any(isinstance(part, ast.Sub | ast.USub) for part in ast.walk(node.right))
        is_fractional = isinstance(node.op, ast.Pow) and (may_be_negative or not self._is_integer(node.right))
        if (divides or is_fractional) and self._is_integer(node.left):
            node.left = ast.Call(ast.Attribute(ast.Name("dace", ast.Load()), "float64", ast.Load()), [node.left], [])
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        if ast.unparse(node.func) == "int_floor":  # it rounds a negative quotient towards zero
            return ast.BinOp(node.args[0], ast.FloorDiv(), node.args[1])
        return node

    def _is_integer(self, node: ast.expr) -> bool:
        match node:
            case ast.Constant(value):
                return isinstance(value, int)
            case ast.Name(name):
                return name not in self.others
            case ast.UnaryOp(_, operand):
                return self._is_integer(operand)
            case ast.BinOp(left, _, right):
                return self._is_integer(left) and self._is_integer(right)
            case ast.Call(ast.Name(name), arguments):
                return name in INTEGER_FUNCTIONS and all(map(self._is_integer, arguments))
        return False
