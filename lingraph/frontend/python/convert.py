"""Rewrites a function, so that its branches, loops, calls and subscripts go through `runtime.py`.

The body of a branch or loop becomes a nested function that shares the variables. Functions and classes that are
defined inside stay as they are, and are converted when they are called.
"""

from __future__ import annotations

import ast
import types
from typing import Any

from lingraph.core.guards.bytecode import own_accesses
from lingraph.core.guards.instructions import inner_code
from lingraph.core.guards.observer import unobserved
from lingraph.core.guards.origins import Original
from lingraph.frontend.python.exits import Loop, Lowering, can_lower, own_nodes
from lingraph.frontend.python.messages import NAMES
from lingraph.frontend.python.source import RUNTIME, Definition, Source, function, source_of

#: Code that names one of these looks at its own frame.
INTROSPECTION = {"locals", "vars", "eval", "exec", "dir"}
#: The calls that a loop can see through, and those that use up a generator expression at once.
WALKS = {"range", "enumerate", "zip", "reversed", "count", "product", "ndindex"}
CONSUMERS = {"sum", "min", "max", "list", "tuple", "prod"}
PART = ".part"


def convert(code: types.CodeType, namespace: dict[str, Any]) -> types.CodeType | None:
    """The converted code, which has `RUNTIME` as a further free variable. None if it can't be converted."""
    source = source_of(code, namespace)
    return source and unobserved(_converted, source)


def _converted(source: Source) -> types.CodeType | None:
    if _looks_at_its_frame(source.node):
        return None
    return _labelled(source.compiled(Conversion(source.code).definition(source.node)), source.code, is_part=False)


def _looks_at_its_frame(node: Definition) -> bool:
    calls = (x for x in ast.walk(node) if isinstance(x, ast.Call) and isinstance(x.func, ast.Name))
    return any(_name(x) in INTROSPECTION and (not x.args or _name(x) in ("eval", "exec")) for x in calls)


def _labelled(new: types.CodeType, original: types.CodeType, is_part: bool = True) -> types.CodeType:
    """Gives all converted code the original's name, and puts back the nested functions that stayed as they were."""
    known = _nested(original)

    def restored(item: Any) -> Any:
        if not isinstance(item, types.CodeType):
            return item
        return _labelled(item, original) if RUNTIME in item.co_freevars else next((x for x in known if x == item), item)

    constants = (*map(restored, new.co_consts), Original(original, is_part))
    return new.replace(co_consts=constants, co_name=original.co_name, co_qualname=original.co_qualname)


def _nested(code: types.CodeType) -> list[types.CodeType]:
    return [x for inner in inner_code(code) for x in (inner, *_nested(inner))]


def _name(call: ast.Call) -> str:
    return getattr(call.func, "id", None) or getattr(call.func, "attr", "")


def _variable(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _runtime(name: str) -> ast.expr:
    return ast.Attribute(_variable(RUNTIME), name, ast.Load())


def _call(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(_runtime(name), [*arguments], [])


def _parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def _later(body: ast.expr, *parameters: str) -> ast.Lambda:
    return ast.Lambda(_parameters(*parameters), body)


def _can_defer(node: ast.AST) -> bool:
    """Whether the expression means the same inside a lambda."""
    return not any(isinstance(x, ast.NamedExpr | ast.Yield | ast.YieldFrom) for x in ast.walk(node))


def _is_simple_search(call: ast.Call) -> bool:
    """Whether its only argument is a generator expression with one `for` and no `if`, that can become a function."""
    if len(call.args) != 1 or not isinstance(generator := call.args[0], ast.GeneratorExp) or not _can_defer(generator):
        return False
    has_lambda = any(isinstance(x, ast.Lambda) for x in ast.walk(generator.elt))
    return len(generator.generators) == 1 and not generator.generators[0].ifs and not has_lambda


class Conversion(ast.NodeTransformer):
    """Converts one function."""

    def __init__(self, code: types.CodeType) -> None:
        self._code, self._is_split, self._in_message = code, False, False
        outside = {x.name for x in own_accesses(code) if x.scope == "global"}.union(code.co_freevars)
        self._variables = [x for x in dict.fromkeys([*code.co_varnames, *code.co_cellvars]) if x not in outside]
        self._declarations: list[ast.stmt] = []
        #: The comprehensions that are only added up, so that a zero can stand for an item that is left out.
        self._summed: set[ast.ListComp] = set()

    def definition(self, node: Definition) -> Definition:
        if isinstance(node, ast.Lambda):
            node.body = self.visit(node.body)
            return node
        if can_lower(node.body):
            self._declarations = [x for x in own_nodes(*node.body) if isinstance(x, ast.Global | ast.Nonlocal)]
            lowering, self._is_split = Lowering(node.body), True
            self._variables += lowering.flags
            # An assignment that never runs keeps the variables local to this function.
            names: list[ast.expr] = [ast.Name(name, ast.Store()) for name in (*self._variables, PART)]
            never = ast.If(ast.Constant(False), [ast.Assign(names, ast.Constant(None))], [])
            node.body = [*self._declarations, never, *self._block(lowering.body)]
        else:
            node.body = self._block(node.body)
        return node

    def visit(self, node: ast.AST) -> Any:
        """What is made for a node stands at the node's place in the file."""
        result = super().visit(node)
        for new in result if isinstance(result, list) else [result]:
            if new is not node and hasattr(node, "lineno"):
                ast.copy_location(new, node)
        return result

    def _block(self, block: list[ast.stmt]) -> list[ast.stmt]:
        converted = (self.visit(node) for node in block)
        return [x for made in converted for x in (made if isinstance(made, list) else [made])] or [ast.Pass()]

    def _part(self, suffix: str, block: list[ast.stmt], *parameters: str) -> ast.FunctionDef:
        shared = [ast.Nonlocal([*self._variables, RUNTIME])]
        return function(PART + suffix, [*self._declarations, *shared, *block], _parameters(*parameters))

    # Statements

    def visit_If(self, node: ast.If) -> Any:
        if not self._is_split:
            return self.generic_visit(node)
        arms = [self._part(str(i), self._block(block)) for i, block in enumerate((node.body, node.orelse))]
        branch = _call("branch", self._test(node.test), *(_variable(arm.name) for arm in arms))
        return [*arms, ast.Expr(ast.copy_location(branch, node.test))]

    def visit_Loop(self, node: Loop) -> Any:
        start = [ast.Assign([node.target], _variable(".item"))] if node.target else []
        stop = ast.Return(_variable(node.stopped))
        body = self._part("", [*self._block([*(ast.copy_location(x, node) for x in start), *node.body]), stop], ".item")
        items = self._walk(node.iter) if node.iter else _runtime("ENDLESS")
        return [body, ast.Expr(ast.copy_location(_call("loop", items, _variable(PART)), node.iter or node))]

    def visit_Assert(self, node: ast.Assert) -> Any:
        if not self._is_split or self._in_message or getattr(node.test, "value", None) is False:
            return self.visit_Raise(node)
        failure = ast.copy_location(ast.Assert(ast.Constant(False), node.msg), node)
        check = self.visit(ast.copy_location(ast.If(node.test, [], [failure]), node))
        return ast.If(_variable("__debug__"), check, [])

    def visit_Raise(self, node: ast.stmt | ast.Call) -> Any:
        """Text that is formatted in it may hold traced values."""
        was_in_message, self._in_message = self._in_message, True
        converted = self.visit_Call(node) if isinstance(node, ast.Call) else self.generic_visit(node)
        self._in_message = was_in_message
        return converted

    def visit_Expr(self, node: ast.Expr) -> Any:
        return (
            ast.Expr(_call("keep", self.visit(node.value)))
            if isinstance(node.value, ast.Call)
            else self.generic_visit(node)
        )

    def visit_Try(self, node: ast.Try) -> Any:
        """No handler may catch a refusal. The runtime is told what they catch, since compiled code has none."""
        self.generic_visit(node)
        if node.handlers:
            caught = ast.Tuple([x.type or _variable("BaseException") for x in node.handlers], ast.Load())
            node.body = [ast.With([ast.withitem(_call("trying", _later(caught)))], node.body)]
            node.handlers.insert(0, ast.ExceptHandler(_runtime("TracingError"), None, [ast.Raise()]))
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        self.generic_visit(node)
        node.value = _call("addend", node.value) if isinstance(node.op, ast.Add) else node.value
        if not isinstance(node.target, ast.Name):
            return node
        return [ast.Assign([node.target], _call("peek", _variable(node.target.id))), node]

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        return self.visit_Assign(ast.Assign([node.target], node.value)) if node.value else ast.Pass()

    def visit_Global(self, node: ast.stmt) -> Any:
        return ast.Pass() if self._is_split else node

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.Lambda) -> Any:
        node.args.defaults = [*map(self.visit, node.args.defaults)]
        return node

    def visit_ClassDef(self, node: ast.AST) -> Any:
        return node

    def visit_Match(self, node: ast.Match) -> Any:
        has_classes = any(isinstance(x, ast.MatchClass) for case in node.cases for x in ast.walk(case.pattern))
        self.generic_visit(node)
        node.subject = _call("with_plain_sizes", node.subject) if has_classes else node.subject
        return node

    def visit_Assign(self, node: ast.Assign) -> Any:
        self.generic_visit(node)
        if isinstance(node.value, ast.Tuple):
            node.value.elts = [x if isinstance(x, ast.Starred) else _call("assigned", x) for x in node.value.elts]
        else:
            node.value = _call("assigned", node.value)
        return node

    def visit_match_case(self, node: ast.match_case) -> Any:
        node.guard, node.body = node.guard and self.visit(node.guard), self._block(node.body)
        return node

    visit_Nonlocal, visit_Lambda, visit_AsyncFunctionDef = visit_Global, visit_FunctionDef, visit_ClassDef

    # Expressions

    def visit_Name(self, node: ast.Name) -> Any:
        return _call("load", node) if isinstance(node.ctx, ast.Load) else node

    def visit_Attribute(self, node: ast.Attribute | ast.Subscript) -> Any:
        return _call("load", self._unloaded(node)) if isinstance(node.ctx, ast.Load) else self._unloaded(node)

    visit_Subscript = visit_Attribute

    def _unloaded(self, node: ast.expr) -> ast.expr:
        """The expression, for a function of the runtime that can take what a variable really holds."""
        match node:
            case ast.Attribute(value, name, context):
                return ast.copy_location(ast.Attribute(_call("owner", self._unloaded(value)), name, context), node)
            case ast.Subscript(value, key, context):
                indexed = _call("indexed", self._unloaded(value))
                return ast.copy_location(ast.Subscript(indexed, self.visit(key), context), node)
        return node if isinstance(node, ast.Name) else self.visit(node)

    def visit_Call(self, node: ast.Call, binder: str = "bind") -> Any:
        """The runtime chooses what to call, but the call is made here, so that its caller is the user's frame."""
        if getattr(getattr(node.func, "value", None), "id", None) == RUNTIME:
            node.args = [*map(self.visit, node.args)]
            return node
        if _name(node) == "super" and not node.args and "__class__" in self._code.co_freevars:
            node.args = [_variable("__class__"), _variable(self._code.co_varnames[0])]
        if getattr(node.func, "id", "") in {"any", "all"}.difference(self._variables) and _is_simple_search(node):
            (generator,) = node.args
            found = self.visit(ast.copy_location(ast.ListComp(generator.elt, generator.generators), node))  # type: ignore[attr-defined]
            return _call("finds", ast.Constant(_name(node) == "any"), *found.args)
        if _name(node) in NAMES and not self._in_message:
            return self.visit_Raise(node)
        if _name(node) in ("format", "str", "repr") and self._in_message:
            node.args = [
                ast.copy_location(_call("shown", x), x) if not isinstance(x, ast.Starred) else x for x in node.args
            ]
        if _name(node) in CONSUMERS and node.args and isinstance(first := node.args[0], ast.GeneratorExp):
            node.args[0] = ast.copy_location(ast.ListComp(first.elt, first.generators), first)
        is_sum = getattr(node.func, "id", "") == "sum" and "sum" not in self._variables
        if is_sum and node.args and isinstance(node.args[0], ast.ListComp):
            self._summed.add(node.args[0])
        visit = self._walk if binder == "bind_walk" else self._unloaded if _name(node) == "len" else self.visit
        arguments, keywords = [self.visit(node.func), *map(visit, node.args)], [*map(self.visit, node.keywords)]
        return _call("load", ast.copy_location(ast.Call(ast.Call(_runtime(binder), arguments, keywords), [], []), node))

    def _walk(self, node: ast.expr) -> Any:
        """What a loop goes over."""
        if isinstance(node, ast.Call) and _name(node) in WALKS:
            return ast.copy_location(self.visit_Call(node, "bind_walk"), node)
        return self.visit(node)

    def visit_ListComp(self, node: ast.ListComp) -> Any:
        # A lambda would see a variable for each item, where Python has one for all.
        if not _can_defer(node) or any(isinstance(x, ast.Lambda) for x in ast.walk(node.elt)):
            return self.generic_visit(node)
        first, *others = node.generators
        rest = ast.copy_location(ast.ListComp(node.elt, others), node)
        self._summed.update([rest] if node in self._summed else [])
        items = _call("entries", self.visit(rest)) if others else ast.List([self.visit(node.elt)], ast.Load())
        if first.ifs:
            test = self._chain(ast.And(), [*map(self._test, first.ifs)])
            items = _call("kept", test, _later(items), ast.Constant(node in self._summed))
        one = ast.comprehension(self.visit(first.target), _variable(".items"), [], 0)
        made = ast.ListComp(_variable(".item"), [one, ast.comprehension(ast.Name(".item", ast.Store()), items, [], 0)])
        return _call("collect", self._walk(first.iter), _later(made, ".items"))

    def _test(self, node: ast.expr) -> Any:
        """The expression, where only its truth matters."""
        if isinstance(node, ast.BoolOp) and _can_defer(node):
            return ast.copy_location(self._chain(node.op, [*map(self._test, node.values)]), node)
        return ast.copy_location(_call("truth", self._unloaded(node)), node)

    def _chain(self, operator: ast.boolop, operands: list[ast.expr]) -> ast.expr:
        first, *rest = operands
        name = "both" if isinstance(operator, ast.And) else "either"
        return _call(name, first, _later(self._chain(operator, rest))) if rest else first

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        return self._chain(node.op, [*map(self.visit, node.values)]) if _can_defer(node) else self.generic_visit(node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        return _call("negation", self._test(node.operand)) if isinstance(node.op, ast.Not) else self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        if not _can_defer(node):
            return self.generic_visit(node)
        return _call("branch", self._test(node.test), _later(self.visit(node.body)), _later(self.visit(node.orelse)))

    def visit_Compare(self, node: ast.Compare) -> Any:
        (operator, *operators), (right, *others) = node.ops, node.comparators
        if operators and _can_defer(node):  # a < b < c is a < b and b < c, with b evaluated once
            pairs = (ast.Compare(_variable(".a"), [operator], [_variable(".b")]),)
            pairs += (ast.Compare(_variable(".b"), operators, others),)  # type: ignore[assignment]
            chain = self._chain(ast.And(), [self.visit(ast.copy_location(x, node)) for x in pairs])
            return ast.Call(_later(chain, ".a", ".b"), [self.visit(node.left), self.visit(right)], [])
        if isinstance(operator, ast.Is | ast.IsNot) and not operators:
            same = _call("identical", self._unloaded(node.left), self._unloaded(right))
            return same if isinstance(operator, ast.Is) else _call("negation", same)
        has_shape = any(getattr(x, "attr", "") == "shape" for x in (node.left, right))
        if isinstance(operator, ast.Eq | ast.NotEq) and not operators and has_shape:
            is_equal = ast.Constant(isinstance(operator, ast.Eq))
            return _call("compared_shapes", self.visit(node.left), self.visit(right), is_equal)
        if isinstance(operator, ast.In | ast.NotIn) and not operators:
            found = _call("contains", self.visit(node.left), self.visit(right))
            return found if isinstance(operator, ast.In) else _call("negation", found)
        return self.generic_visit(node)

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        is_text = isinstance(node.op, ast.Mod) and isinstance(getattr(node.left, "value", None), str)
        self.generic_visit(node)
        return _call("percent", node.left, node.right) if is_text and self._in_message else node

    def visit_FormattedValue(self, node: ast.FormattedValue) -> Any:
        self.generic_visit(node)
        node.value = _call("shown", node.value) if self._in_message else node.value
        return node
