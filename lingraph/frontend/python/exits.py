"""Replaces `break`, `continue` and `return` by flags, so that each block runs to its end and can become a function."""

import ast
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

RETURNED, VALUE = ".returned", ".value"
SCOPES = ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef


class Flags(NamedTuple):
    """The variables of one loop."""

    #: The rest of the trip is skipped; no other trip follows; the loop's `else` is skipped.
    skipped: str
    stopped: str
    broken: str


class Loop(ast.stmt):
    """A loop with no exits. A `while` has no `iter`: it runs until its flag `stopped` is set."""

    _fields = "target", "iter", "body"

    def __init__(self) -> None:
        self.target: ast.expr | None = None
        self.iter: ast.expr | None = None
        self.body: list[ast.stmt] = []
        self.stopped = ""


def own_nodes(*roots: ast.AST) -> Iterator[ast.AST]:
    """The nodes under these, but not those inside a nested function or class."""
    for node in roots:
        yield node
        if not isinstance(node, SCOPES):
            yield from own_nodes(*ast.iter_child_nodes(node))


def can_lower(body: Sequence[ast.stmt]) -> bool:
    """A generator can't be split into functions, and an exit from `finally` drops an exception."""
    nodes = list(own_nodes(*body))
    if any(isinstance(x, ast.Yield | ast.YieldFrom | ast.TryStar) for x in nodes):
        return False
    return not any(_exits(y) for x in nodes if isinstance(x, ast.Try) for y in x.finalbody)


def _exits(node: ast.AST, kinds: tuple[type, ...] = (ast.Return, ast.Break, ast.Continue)) -> bool:
    """Whether control may leave it by one of these statements."""
    if isinstance(node, ast.For | ast.While):
        returns = tuple(kind for kind in kinds if kind is ast.Return)
        return any(_exits(x, returns) for x in node.body) or any(_exits(x, kinds) for x in node.orelse)
    if isinstance(node, (*SCOPES, ast.expr)):
        return False
    return isinstance(node, kinds) or any(_exits(x, kinds) for x in ast.iter_child_nodes(node))


def _always_exits(block: Sequence[ast.stmt]) -> bool:
    last = block[-1] if block else None
    if isinstance(last, ast.If):
        return _always_exits(last.body) and _always_exits(last.orelse)
    return isinstance(last, ast.Return | ast.Break | ast.Continue)


def _late_returns(loop: ast.For | ast.While) -> list[ast.Return]:
    """The returns that use a list to which the loop appends. Only after the loop is such a list whole."""
    nodes = list(own_nodes(*loop.body))
    grown = [x.value for x in nodes if isinstance(x, ast.Attribute) and x.attr in ("append", "extend")]
    grown += (x.target for x in nodes if isinstance(x, ast.AugAssign) and isinstance(x.value, ast.List))
    lists = {*map(ast.unparse, grown)}
    guarded = {*own_nodes(*(x for x in nodes if isinstance(x, ast.Try | ast.With)))}
    returns = (x for x in nodes if isinstance(x, ast.Return) and x not in guarded)
    return [x for x in returns if any(isinstance(y, ast.expr) and ast.unparse(y) in lists for y in ast.walk(x))]


def _set(names: Sequence[str], value: ast.expr | bool, at: ast.AST) -> ast.stmt:
    value = ast.Constant(value) if isinstance(value, bool) else value
    return ast.copy_location(ast.Assign([ast.Name(name, ast.Store()) for name in names], value), at)


def _unless(flag: str, block: list[ast.stmt]) -> list[ast.stmt]:
    return [ast.copy_location(ast.If(ast.Name(flag, ast.Load()), [], block), block[0])] if block else []


class Lowering:
    """Lowers one function's body. `flags` are the variables that this adds."""

    def __init__(self, body: list[ast.stmt]) -> None:
        self.flags: list[str] = []
        self._loops: list[Flags] = []
        self._numbers = itertools.count()
        #: The returns whose value is computed after the outermost loop, each with the flag that says it was taken.
        self._late: dict[ast.Return, str] = {}
        control = (x for x in own_nodes(*body) if isinstance(x, ast.If | ast.For | ast.While))
        self._has_early_return = any(_exits(x, (ast.Return,)) for x in control)
        if not self._has_early_return:
            self.body = self._block(body)
            return
        self.flags += RETURNED, VALUE
        end = [] if _always_exits(body) else [ast.copy_location(ast.Return(), body[-1])]
        result = ast.copy_location(ast.Return(ast.Name(VALUE, ast.Load())), body[-1])
        self.body = [_set([RETURNED], False, body[0]), *self._block([*body, *end]), result]

    @property
    def _skipped(self) -> str:
        return self._loops[-1].skipped if self._loops else RETURNED

    def _block(self, block: list[ast.stmt]) -> list[ast.stmt]:
        lowered: list[ast.stmt] = []
        for at, node in enumerate(block):
            rest = block[at + 1 :]
            if not (self._loops or self._has_early_return) or not _exits(node):
                lowered += self._statement(node)
                continue
            # The rest moves into the arm that goes on, where it needs no flag and sees no merged variables.
            if isinstance(node, ast.If) and _always_exits(node.body):
                node.orelse, rest = node.orelse + rest, []
            elif isinstance(node, ast.If) and _always_exits(node.orelse):
                node.body, rest = node.body + rest, []
            return lowered + self._statement(node) + _unless(self._skipped, self._block(rest))
        return lowered

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        match node:
            case ast.Return() if node in self._late:
                return [_set([self._late[node], RETURNED, *itertools.chain(*self._loops)], True, node)]
            case ast.Return(value) if self._has_early_return:
                flags = [RETURNED, *itertools.chain(*self._loops)]
                return [_set([VALUE], value or ast.Constant(None), node), _set(flags, True, node)]
            case ast.Break():
                return [_set(self._loops[-1], True, node)]
            case ast.Continue():
                return [_set([self._skipped], True, node)]
            case ast.For() | ast.While():
                return self._loop(node)
            case ast.Try() if (self._loops or self._has_early_return) and any(map(_exits, node.body)):
                node.body = self._block(node.body)
                for handler in node.handlers:
                    handler.body = self._block(handler.body)
                node.orelse = _unless(self._skipped, self._block(node.orelse))
                node.finalbody = self._block(node.finalbody)
            case _ if not isinstance(node, SCOPES):
                for holder in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
                    for name in {"body", "orelse", "finalbody"}.intersection(holder._fields):
                        setattr(holder, name, self._block(getattr(holder, name)))
        return [node]

    def _loop(self, node: ast.For | ast.While) -> list[ast.stmt]:
        number, loop = next(self._numbers), ast.copy_location(Loop(), node)
        flags = Flags(*(f".{name}{number}" for name in Flags._fields))
        # A trip starts only if no flag is set. To say so spares the loop from carrying them.
        clear, late = [*flags], {}
        if not self._loops:
            late = self._late = {x: f".late{next(self._numbers)}" for x in _late_returns(node)}
        if any(_exits(x, (ast.Return,)) for x in node.body):
            clear += [RETURNED, *itertools.chain(*self._loops), *self._late.values()]
        self.flags += *flags, *late.values()
        self._loops.append(flags)
        body = self._block(node.body)
        self._loops.pop()
        if isinstance(node, ast.For):
            loop.target, loop.iter = node.target, node.iter
        else:
            body = [ast.copy_location(ast.If(node.test, body, [_set([flags.stopped], True, node)]), node)]
        loop.body, loop.stopped = [_set(clear, False, node), *body], flags.stopped
        values = [
            ast.copy_location(ast.If(ast.Name(flag, ast.Load()), [_set([VALUE], x.value or False, x)], []), x)
            for x, flag in late.items()
        ]
        start = _set([*flags, *late.values()], False, node)
        return [start, loop, *values, *_unless(flags.broken, self._block(node.orelse))]
