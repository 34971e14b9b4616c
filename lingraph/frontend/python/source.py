"""Finds the syntax tree of a function's code, and compiles a changed tree in its place."""

import __future__

import ast
import contextlib
import copy
import dis
import functools
import linecache
import types
import warnings
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from lingraph.core.guards.instructions import inner_code
from lingraph.core.guards.observer import unobserved

#: The variable through which converted code reaches `runtime.py`. No name in a user's code starts with a dot.
RUNTIME = ".runtime"
Definition = ast.FunctionDef | ast.Lambda


class Source(NamedTuple):
    """The definition of a code object."""

    code: types.CodeType
    node: Definition
    #: The class around it, which Python puts into names that start with two underscores.
    owner: str

    def compiled(self, node: Definition) -> types.CodeType:
        """The code of another definition, with the same file, lines and free variables."""
        variables = ast.arguments([], [ast.arg(x) for x in (RUNTIME, *self.code.co_freevars)], None, [], [], None, [])
        outer: ast.stmt = function(".outer", [ast.Expr(node) if isinstance(node, ast.Lambda) else node], variables)
        if self.owner:
            (holder,) = ast.parse(f"class {self.owner}: pass").body
            holder.body, outer = [outer], holder  # type: ignore[attr-defined]
        module = ast.fix_missing_locations(ast.Module([outer], []))
        with warnings.catch_warnings(action="ignore"):  # the user has seen them at import
            flags = self.code.co_flags & __future__.annotations.compiler_flag
            code: types.CodeType = compile(module, self.code.co_filename, "exec", flags, dont_inherit=True)
        for _ in range(2 + bool(self.owner)):
            (code,) = inner_code(code)
        return code


def function(name: str, body: list[ast.stmt], arguments: ast.arguments) -> ast.FunctionDef:
    """A plain `def`. It is parsed, because the node's fields differ between versions of Python."""
    (node,) = ast.parse("def f(): pass").body
    assert isinstance(node, ast.FunctionDef)
    node.name, node.body, node.args = name, body, arguments
    return node


def source_of(code: types.CodeType, namespace: dict[str, Any]) -> Source | None:
    """None if the code has no source, or if its file has been edited since it was loaded."""
    for _ in range(2):
        if source := unobserved(_matching, code, "".join(linecache.getlines(code.co_filename, namespace))):
            return source
        linecache.checkcache(code.co_filename)  # the module may have been reloaded
    return None


def _matching(code: types.CodeType, text: str) -> Source | None:
    for node, owner in _definitions(text).get((code.co_name, code.co_firstlineno), ()):
        source = Source(code, _bare(node, code.co_firstlineno), owner)
        skipped = {line for x in ast.walk(node) if isinstance(x, ast.Assert) for line in _lines(x)}
        with contextlib.suppress(SyntaxError):  # it declares a nonlocal that the loaded code doesn't have
            if {*_fingerprint(source.compiled(source.node), skipped)} == {*_fingerprint(code, skipped)}:
                return source
    return None


@functools.lru_cache(64)
def _definitions(text: str) -> dict[tuple[str, int], list[tuple[Definition, str]]]:
    """The functions in a file, with their classes, by name and first line."""
    found: dict[tuple[str, int], list[tuple[Definition, str]]] = {}
    try:
        with warnings.catch_warnings(action="ignore"):
            pending: list[tuple[ast.AST, str]] = [(ast.parse(text), "")]
    except (SyntaxError, ValueError):
        return found
    while pending:
        node, owner = pending.pop()
        if isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append((node, owner))
        elif isinstance(node, ast.FunctionDef):
            first = min([node.lineno, *(x.lineno for x in node.decorator_list)])
            found.setdefault((node.name, first), []).append((node, owner))
        pending += ((x, node.name if isinstance(node, ast.ClassDef) else owner) for x in ast.iter_child_nodes(node))
    return found


def _bare(node: Definition, line: int) -> Definition:
    """A copy without what was evaluated when the function was defined."""
    node = copy.deepcopy(node)
    arguments = node.args
    arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
    for argument in ast.iter_child_nodes(arguments):
        argument.annotation = None  # type: ignore[attr-defined]
    if isinstance(node, ast.Lambda):
        return node
    bare = ast.copy_location(function(".function", node.body, arguments), node)
    bare.lineno = line
    return bare


def _lines(node: ast.stmt) -> range:
    return range(node.lineno, (node.end_lineno or 0) + 1)


def _fingerprint(code: types.CodeType, skipped: set[int]) -> Iterator[Hashable]:
    """The names, constants, operators and jumps, each with where it ends.

    The bytecode itself may differ: it depends on the rest of the module, and pytest rewrites the `skipped` assertions.
    """
    yield code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    for each in dis.get_instructions(code):
        name, at = each.opname, each.positions
        if at is None or at.end_lineno in skipped or at.end_lineno is None:
            continue
        if isinstance(each.argval, types.CodeType):
            yield from _fingerprint(each.argval, skipped)
        elif name == "KW_NAMES":  # its place depends on whether the module imports what is called
            yield code.co_consts[each.arg or 0]
        elif each.opcode in (*dis.hasname, *dis.hasconst) or "DEREF" in name or "FAST" in name:
            is_known = not name.startswith("LOAD_FAST") or each.argval not in (*code.co_cellvars, *code.co_freevars)
            if is_known and each.argval is not None and "<locals>" not in each.argrepr:
                yield at.end_lineno, at.end_col_offset, each.argval
        elif name.endswith("_OP") or name.startswith("UNARY") or ("JUMP" in name and not skipped):
            yield at.end_lineno, at.end_col_offset, name, each.arg if name.endswith("_OP") else None
