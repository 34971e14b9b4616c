"""Traces a call, again and again until it is known which arguments must be static and what the function changes."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from lingraph.core.errors import TracingError
from lingraph.core.guards.guard import Guard
from lingraph.core.guards.observer import unobserved
from lingraph.core.guards.search import Search
from lingraph.core.guards.watches import MISSING, Watch
from lingraph.core.sizes import is_fixed, symbols_in
from lingraph.core.structure import every_step, free_symbols, origins
from lingraph.core.values import ArrayType, Function, Value, close_over
from lingraph.frontend import dynamic, scope
from lingraph.frontend.call import PLACES, Call
from lingraph.frontend.outcome import CHANGING_SIZE, Effects, Grown, Outcome
from lingraph.frontend.python import runtime
from lingraph.frontend.python.effects import trace_function
from lingraph.frontend.python.places import Unplaced, holders_of, holding
from lingraph.frontend.scope import refusal
from lingraph.frontend.signature import Signature
from lingraph.frontend.trees import Path, Tree

#: An array of no more integers than this may become static, as a shape or a list of axes must.
LARGEST_STATIC = 32
ON_GPU = 'which code on the GPU can\'t do. Call it outside the function, or use target="cpu"'
SMALL_SIDES = "the sides of small matrices change, and each has its own kernels. dynamic_axes overrides that"
NOT_HELPING = "which this trace has ruled out"


class Trace(NamedTuple):
    """A function's value graph as it is written, with what it captured."""

    function: Function
    #: The arrays from outside it, which are its last parameters.
    constants: tuple[np.ndarray, ...]
    #: The structure of its result.
    tree: Tree
    effects: Effects
    signature: Signature

    @property
    def key(self) -> Hashable:
        """A key that is equal for traces that one program serves, whatever their constants hold."""
        return self.function.key, self.effects.in_place, self.signature.conditions, *origins(self.function)

    def with_contents(self) -> Hashable:
        return self.function.key, self.tree, self.effects.stores, *(x.tobytes() for x in self.constants)


def traced(call: Call) -> tuple[Call, Trace, Guard]:
    """The call as it must be taken apart, its trace, and the guard of that.

    If tracing fails, it is tried with fixed sizes, with all Python integers static, then with the loops unrolled, and
    then with seeded draws as constants.
    """
    if call.needs.groups:
        try:
            return _traced(call.with_needs(why_fixed=""))
        except Exception as error:  # noqa: BLE001 - any that is not about symbols comes again
            call = call.with_needs(groups=(), why_fixed=f"it can be traced only for fixed sizes: {error}")
    return _traced(call)


def _traced(call: Call) -> tuple[Call, Trace, Guard]:
    names, attempt = call.needs.names, Attempt(call.with_needs(names=None), may_roll=True)
    try:
        attempt.run()
    except Exception as error:  # noqa: BLE001 - raised again if nothing helps
        attempt = _retried(attempt, error)
    return attempt.narrowed(names)


def _retried(first: Attempt, error: Exception) -> Attempt:
    call = first.call
    integers = {path for path, leaf in zip(call.tree.paths(), call.leaves, strict=True) if type(leaf) in (int, bool)}
    ways: list[tuple[dict[str, Any], bool]] = [({"static": call.needs.static | integers}, True)] * bool(integers)
    ways += [(changes, False) for changes, _ in [({}, True), *ways] if first.has_rolled and not call.needs.groups]
    ways += [({"no_callbacks": NOT_HELPING}, True)] * first.has_callbacks
    for changes, may_roll in ways:
        attempt = Attempt(call.with_needs(**changes), may_roll)
        try:
            attempt.run()
        except Exception as other:  # noqa: BLE001
            is_our_doing = "no_callbacks" in changes or any(x in str(other) for x in (scope.TOO_LONG, CHANGING_SIZE))
            error = error if is_our_doing else other
        else:
            return attempt
    raise error


class Attempt:
    """Traces until the function asks for nothing more."""

    def __init__(self, call: Call, may_roll: bool) -> None:
        self.call, self._may_roll, self.has_rolled = call, may_roll, False
        self._needed: set[Path] = set()
        #: Other needs that the last trace has found.
        self._news: dict[str, Any] = {}
        self.has_callbacks = False
        self._copies: dict[int, Any] = {}

    def run(self) -> None:
        while True:
            call, needs = self.call, self.call.needs
            try:
                self.trace, self.guard, self.search = self._observed()
            except Unplaced as unplaced:
                self.call = call.with_needs(places=_with_places(needs.places, *unplaced.args))
            except Grown as grown:
                self.call = call.with_needs(logs=needs.logs | {*grown.args})
            except Exception:
                if not self._needed and not self._news:
                    raise
            else:  # what the function also reaches by name can't be a copy
                self._needed |= {path for path, x in call.containers.items() if id(x) in self.search.objects}
                if not needs.has_aliases and self.trace.effects.clash(call.leaves, call.containers):
                    self._news["has_aliases"] = True
                if not self._needed and not self._news:
                    return
            self.call, self._news = self.call.with_needs(**self._news), {}
            if self._needed:
                self.call, self._needed = self.call.with_needs(static=needs.static | self._needed), set()

    def narrowed(self, earlier: frozenset[str] | None) -> tuple[Call, Trace, Guard]:
        """Leaves out the attributes that the function doesn't read, so that a change to one needs no new program."""
        found, chosen = self.search.attribute_names(), self
        if found is not None and self.call.tree.has_objects:
            other = Attempt(self.call.with_needs(names=found | (earlier or set())), self._may_roll)
            if other.call.tree == self.call.tree:
                self.call = other.call
            else:
                other.run()
                is_same = (other.trace.tree, other.trace.effects.stores) == (self.trace.tree, self.trace.effects.stores)
                chosen = other if is_same else self
        return chosen.call, chosen.trace._replace(effects=chosen.trace.effects.beside(chosen.search)), chosen.guard

    def _observed(self) -> tuple[Trace, Guard, Search]:
        call, places = self.call, self.call.needs.places
        # The search must not meet what the places really hold, since it would watch that.
        with holding(places, dict.fromkeys(call.containers.get((PLACES,), ()))):
            return trace_function(
                call.source.function, call.untraced(), self._trace, Trace.with_contents, self._handles
            )

    def _handles(self, watch: Watch) -> bool:
        """Whether the watch is on a place, or on a copy that the function got."""
        return id(watch.owner) in self._copies or any(watch.place == x.place for _, x in self.call.needs.places)

    def _trace(self) -> Trace:
        call = self.call
        with scope.entered() as own:
            trace = own.trace
            trace.signature, trace.is_for_gpu = dynamic.signature_of(call), call.target == "cuda"
            shapes = zip(trace.signature.shapes, call.kinds, strict=True)
            parameters = tuple(Value(ArrayType(shape, kind.type.dtype)) for shape, kind in shapes)
            trace.may_roll, trace.has_places = self._may_roll, bool(call.needs.places)
            trace.numbers = {x for x in parameters if not x.shape or (x.dtype.kind in "iub" and _is_small(x))}
            trace.numbers -= {x for x, kind in zip(parameters, call.kinds, strict=True) if kind.on_gpu}
            trace.no_callbacks = ON_GPU if call.target == "cuda" else call.needs.no_callbacks
            trace.makes_generators_late = call.needs.makes_generators_late
            trace.constants_vary = call.needs.constants_vary
            outcome = Outcome(call, parameters)
            self._copies |= {id(y): y for x in outcome.copies for y in (x, getattr(x, "__dict__", x))}
            try:
                results, tree, effects = outcome.of(_run(call, outcome.arguments))
                unobserved(dynamic.keep_small_sides_fixed, Function(parameters, results), trace.signature)
            finally:
                self._learn(trace, dict(zip(parameters, call.tree.paths(), strict=True)))
            _check_memory(own)
            (function,), captured = close_over([Function(parameters, results)], lambda value: value.step is None)
            strays = unobserved(free_symbols, *function.steps) - symbols_in(*trace.signature.examples)
            if not trace.constants.keys() >= set(captured) or strays:
                raise refusal("an array from inside a loop, branch or grad was used outside it; return it from there")
            _check_routines(function, trace)
        return Trace(function, tuple(trace.constants[value] for value in captured), tree, effects, trace.signature)

    def _learn(self, trace: scope.Trace, paths: dict[Value, Path]) -> None:
        needs = self.call.needs
        self.has_rolled |= trace.has_rolled
        self.has_callbacks |= bool(trace.callbacks)
        self._needed |= {paths[x] for x in trace.needed if x in paths}
        found: dict[str, Any] = {
            "lists": needs.lists | {paths[x] for x in trace.lists if x in paths},
            "has_aliases": needs.has_aliases or trace.compares_arguments,
            "makes_generators_late": needs.makes_generators_late or trace.wants_late_generators,
        }
        if pinned := trace.signature.pinned:
            site = trace.signature.site
            found["groups"] = tuple(x for x in needs.groups if x[1] not in pinned)
            found["why_fixed"] = f"{site} needs to know a size that changes" if site else SMALL_SIDES
        self._news |= {name: value for name, value in found.items() if value != getattr(needs, name)}


def _is_small(value: Value) -> bool:
    return is_fixed(size := value.type.size) and size <= LARGEST_STATIC


def _check_routines(function: Function, trace: scope.Trace) -> None:
    for step in every_step(function) if trace.no_callbacks == ON_GPU else ():
        if step.operation.calls_python:
            raise TracingError(f"{step.operation.origin} has to run in Python at each call, {ON_GPU}")


def _run(call: Call, traced: dict[Any, Any]) -> Any:
    given = traced | call.static
    args, kwargs = [given[i] for i in range(len(call.args))], {name: given[name] for name in call.kwargs}
    with holding(call.needs.places, traced.get(PLACES, {})):
        return runtime.call(call.source.function, *args, **kwargs)


def _with_places(known: tuple[Any, ...], found: dict[str, Any]) -> tuple[Any, ...]:
    places, labels = {place.place: (label, place) for label, place in known}, dict(known)
    for label, place in found.items():
        if place.place not in places:
            place.value = MISSING  # which would keep an old array alive
            places[place.place] = f"{label} {len(places)}" if label in labels else label, place
    if len(places) == len(known):
        raise TracingError(
            f"{scope.user_line()}: the function changes {', '.join(found)} in a way that can't be repeated"
        )
    return tuple(places.values())


def _check_memory(own: scope.Scope) -> None:
    """Asks for the arrays from outside that were written to, and refuses what has lost a write."""
    for shadow in own.trace.shadows.values():
        if shadow.watch and (shadow.content or shadow.aliases) and not shadow.watch.holds():
            raise refusal("code that isn't converted has written to an array that holds traced values")
        if shadow.content and shadow.born < own.start:
            if places := holders_of(scope.searches.get()[0][1], shadow.owner):
                raise Unplaced(dict(places))
            raise refusal("the function writes to an array from outside that no variable holds; pass it as an argument")
    for watch, problem in own.trace.seals:
        if not watch.holds():
            raise refusal(problem)
