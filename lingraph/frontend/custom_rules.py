"""`custom_jvp` and `custom_vjp`."""

from __future__ import annotations

import abc
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lingraph.core.custom import Custom
from lingraph.core.errors import GradientError
from lingraph.core.values import Function, Value, apply, close_over
from lingraph.frontend import scope
from lingraph.frontend.checks import tied
from lingraph.frontend.control import Bodies
from lingraph.frontend.differentiand import leaves_like, seed_for
from lingraph.frontend.jit import Jitted
from lingraph.frontend.python.effects import without_effects
from lingraph.frontend.python.runtime import call
from lingraph.frontend.tracer import Tracer, as_tracer, load, parameters_behind
from lingraph.frontend.trees import Static, Tree, flatten, parts_of
from lingraph.library_nodes.elementwise import full, literal_of
from lingraph.runtime.packing import reduction

NO_DRAWS = "but a derivative's rule may run any number of times. Draw the numbers outside it"


class Application(NamedTuple):
    """One call of a function that has a rule."""

    #: The function's name and the user's line.
    origin: str
    #: The arguments at `nondiff_argnums`, by position.
    fixed: dict[int, Any]
    #: The containers and leaves of the others.
    tree: Tree
    leaves: list[Any]
    #: The leaves that have a derivative, by position.
    varied: dict[int, Tracer]

    def primals(self, stand_ins: Sequence[Any]) -> Any:
        return self.tree.build((dict(enumerate(self.leaves)) | dict(zip(self.varied, stand_ins, strict=True))).values())


class WithRule(abc.ABC):
    """A function that is called as it is, unless a derivative is being traced."""

    def __init__(self, fun: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        functools.update_wrapper(self, fun, updated=())
        self._function, self._nondiff_argnums = fun, tuple(nondiff_argnums)
        self._rules: tuple[Callable[..., Any], ...] = ()

    __get__ = Jitted.__get__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not scope.is_tracing():
            return self._function(*args, **kwargs)
        if not scope.current().trace.gradients:
            return call(self._function, *args, **kwargs)
        application = self._application(args, kwargs)
        if not any(isinstance(application.leaves[i], Tracer) for i in application.varied):
            return call(self._function, *args, **kwargs)
        if not self._rules:
            raise GradientError(f"{application.origin} is a {type(self).__name__} function whose rule was never given")
        # Each derivative uses up one level of the rule, so a rule may call its own function.
        with scope.differentiating(-1):
            return self._traced(application)

    def _application(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Application:
        origin = f"{getattr(self, '__name__', 'the function')} at {scope.user_line()}"
        bound = inspect.signature(self._function).bind(*args, **kwargs)
        bound.apply_defaults()
        if bound.kwargs:
            raise GradientError(f"the rule of {origin} can't take the keyword-only arguments {', '.join(bound.kwargs)}")
        fixed = {i: x for i, x in enumerate(bound.args) if i in self._nondiff_argnums}
        leaves, tree = flatten(tuple(x for i, x in enumerate(bound.args) if i not in fixed), lambda _, x: load(x))
        varied = {i: x for i, x in enumerate(map(as_tracer, leaves)) if x.dtype.kind in "fc"}
        return Application(origin, fixed, tree, leaves, varied)

    @abc.abstractmethod
    def _traced(self, application: Application) -> Any:
        """The function's result as the rule computes it, with the rule attached."""

    def __reduce__(self) -> Any:
        found = reduction(self, type(self), self._function, self._nondiff_argnums)
        return found if isinstance(found, str) else (type(self), (self._function,), vars(self))


class custom_jvp(WithRule):
    """Decorates a function `fun` whose derivative you give with `defjvp` or `defjvps`. That serves both modes.

    The arguments at `nondiff_argnums` have no derivative, and the rule gets them before all else.
    """

    def defjvp(self, jvp: Callable[..., Any]) -> Callable[..., Any]:
        """Sets the rule: `jvp(primals, tangents)` returns the result and its tangent, which is linear in `tangents`."""
        self._rules = (jvp,)
        return jvp

    def defjvps(self, *jvps: Callable[..., Any] | None) -> None:
        """Sets a rule for each argument, or None. `rule(tangent, result, *primals)` gives its part of the tangent."""
        if self._nondiff_argnums:
            raise GradientError("defjvps can't be used with nondiff_argnums; use defjvp")

        def jvp(primals: Any, tangents: Any) -> Any:
            if len(jvps) != len(primals):
                raise GradientError(f"defjvps was given {len(jvps)} rules for {len(primals)} arguments")
            leaves, tree = flatten(result := self(*primals))
            parts = [tree.leaves_of(call(f, dx, result, *primals)) for f, dx in zip(jvps, tangents, strict=True) if f]
            return result, tree.build(sum(rest, np.zeros_like(y)) for y, *rest in zip(leaves, *parts, strict=True))

        self._rules = (jvp,)

    def _traced(self, application: Application) -> Any:
        count, origin, trees = len(application.varied), application.origin, []

        def flat(*stand_ins: Tracer) -> list[Any]:
            given = dict(zip(application.varied, stand_ins[count:], strict=True))
            tangents = (given[i] if i in given else np.zeros_like(x) for i, x in enumerate(application.leaves))
            arguments = application.primals(stand_ins[:count]), application.tree.build(tangents)
            pair = without_effects(self._rules[0], (*application.fixed.values(), *arguments), "custom_jvp")
            result, tangent = _pair(pair, f"the rule of {origin} must return a pair: the result and its tangent")
            leaves, tree = flatten(result)
            slopes = leaves_like(tree, tangent, f"tangent from the rule of {origin}", "result")
            pairs = zip(outputs := [*map(as_tracer, leaves)], slopes, strict=True)
            trees.append((tree, len(outputs)))
            return [*outputs, *(_fitting(y, dy, "tangent", f"a result of {origin}") for y, dy in pairs if _varies(y))]

        bodies, arguments = Bodies("custom_jvp", True, NO_DRAWS), [x.value for x in application.varied.values()]
        (function,), captured = bodies.close(bodies.trace(flat, [*application.varied.values()] * 2)[0])
        (tree, size), seeds = trees[0], tuple(Value(x.type) for x in arguments)
        results = function(*arguments, *seeds, *captured)
        slopes = results[size : len(results) - bodies.has_checks]
        linear = {*seeds}
        for step in Function(seeds, results).steps:
            linear.update(() if linear.isdisjoint(step.inputs) else step.outputs)
        if any(x not in linear and literal_of(x) != 0 for x in slopes):
            raise GradientError(f"the rule of {origin} gives a tangent that doesn't depend on those of the arguments")
        (rule,), residuals = close_over([Function(seeds, slopes)], lambda x: x not in linear)
        # A loop may compute results and tangents together. The tangents that it then gets here don't matter.
        (primal,), others = close_over([Function(seeds, results)], lambda x: x not in linear)
        results = primal(*(full(x.shape, 0, x.dtype) for x in seeds), *others)
        if bodies.has_checks:
            bodies.report(results[-1])
        used = _used(function, function.results[:size], captured)
        return tree.build(_attached(application, results[:size], rule, False, residuals, used))


class custom_vjp(WithRule):
    """Decorates a function `fun` whose gradient you give with `defvjp`. Forward mode transposes that.

    The arguments at `nondiff_argnums` have no derivative, and the backward rule gets them before all else.
    """

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> None:
        """Sets the rule. `fwd` takes the function's arguments, and returns its result and what `bwd` needs.

        `bwd(needed, gradient)` returns a tuple with the gradient of each argument, or None for one that is 0.
        """
        self._rules = fwd, bwd

    def _traced(self, application: Application) -> Any:
        (fwd, bwd), origin = self._rules, application.origin
        returned: list[Any] = []

        def forward(*stand_ins: Tracer) -> list[Any]:
            arguments = [*application.primals(stand_ins)]
            for position, argument in application.fixed.items():
                arguments.insert(position, argument)
            pair = without_effects(fwd, arguments, "custom_vjp")
            result, kept = _pair(pair, f"fwd of {origin} must return a pair: the result, and what bwd needs")
            returned.extend([*flatten(result), *flatten(kept, _traced_only)])
            return [*returned[0], *returned[2]]

        bodies, arguments = Bodies("custom_vjp", True, NO_DRAWS), [*application.varied.values()]
        (function,), captured = bodies.close(bodies.trace(forward, arguments)[0])
        results = function(*(x.value for x in arguments), *captured)
        if bodies.has_checks:
            bodies.report(results[-1])
        size, tree, kept, kept_tree = len(returned[0]), *returned[1:]
        outputs, seeded = [*map(Tracer.of, results[:size])], [i for i in range(size) if _varies(results[i])]
        needed = kept_tree.build(Tracer.of(x, weak=y.weak) for x, y in zip(results[size:], kept, strict=False))

        def backward(*seeds: Tracer) -> list[Any]:
            given = dict(zip(seeded, seeds, strict=True))
            cotangent = tree.build(given[i] if i in given else np.zeros_like(y) for i, y in enumerate(outputs))
            parts = without_effects(bwd, (*application.fixed.values(), needed, cotangent), "custom_vjp")
            found = _gradients(application, parts)
            return [
                _fitting(x, found[i], "gradient", f"an argument of {origin}") for i, x in application.varied.items()
            ]

        later = Bodies("custom_vjp", True, NO_DRAWS, is_deferred=True)
        (rule,), residuals = later.close(later.trace(backward, [outputs[i] for i in seeded])[0])
        if later.has_checks:
            rule = Function(rule.parameters, tuple(tied(x, rule.results[-1:]) for x in rule.results[:-1]))
        used = _used(function, function.results[:size], captured)
        return tree.build(_attached(application, results[:size], rule, True, residuals, used))


def _varies(array: Value | Tracer) -> bool:
    return array.dtype.kind in "fc"


def _pair(item: Any, complaint: str) -> Sequence[Any]:
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise GradientError(complaint)
    return item


def _traced_only(path: Any, part: Any) -> Any:
    """What `fwd` keeps for `bwd` may hold shapes and options, which stay plain."""
    part = load(part)
    return part if isinstance(part, Tracer) or parts_of(part) is not None else Static(part, id(part))


def _fitting(like: Tracer, item: Any, what: str, whose: str) -> Tracer:
    return Tracer.of(full(like.sizes, 0, like.dtype) if item is None else seed_for(like.value, item, what, whose))


def _gradients(application: Application, parts: Any) -> list[Any]:
    """What `bwd` returned, for each leaf of the arguments. None stands for a whole argument's zeros too."""
    trees, what = application.tree.children, f"gradient from bwd of {application.origin}"
    if not isinstance(parts, tuple | list) or len(parts) != len(trees):
        raise GradientError(f"bwd of {application.origin} must return a tuple of {len(trees)}, one for each argument")
    each = (
        [None] * len(tree.paths()) if part is None else leaves_like(tree, part, what, "argument")
        for tree, part in zip(trees, parts, strict=True)
    )
    return [leaf for leaves in each for leaf in leaves]


def _used(function: Function, results: Sequence[Value], captured: Sequence[Value]) -> list[Value]:
    """Those of the values from around the function, its last parameters, on which the results depend."""
    behind = parameters_behind(*results)
    pairs = zip(function.parameters[::-1], captured[::-1], strict=False)
    return [value for parameter, value in pairs if parameter in behind and _varies(value)]


def _attached(
    application: Application,
    results: Sequence[Value],
    rule: Function,
    is_reverse: bool,
    residuals: Sequence[Value],
    captured: Sequence[Value],
) -> list[Tracer]:
    varying, arguments = [*filter(_varies, results)], [x.value for x in application.varied.values()]
    custom = Custom(rule, is_reverse, len(varying), len(arguments), application.origin)
    outputs = iter(apply(custom, *varying, *arguments, *residuals, *captured))
    return [Tracer.of(next(outputs) if _varies(x) else x) for x in results]
