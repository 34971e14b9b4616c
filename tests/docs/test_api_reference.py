"""docs/api.md has every public name, and gives it the parameters that the code has."""

import dataclasses
import inspect
import re
from pathlib import Path

import pytest

import lingraph as lg
from lingraph.cluster.distribute import Distributed
from lingraph.frontend.jit import Jitted
from lingraph.frontend.lowered import Lowered
from lingraph.frontend.on_demand import OnDemand
from lingraph.transforms.explain import Report
from lingraph.transforms.partition.listing import Listing
from lingraph.transforms.planner.summary import Summary

PAGE = (Path(__file__).parents[2] / "docs/api.md").read_text()
MODULES = {"lg.": lg, "lg.linalg.": lg.linalg, "lg.tools.": lg.tools, "": lg.library_nodes}
PUBLIC = {prefix + name: getattr(module, name) for prefix, module in MODULES.items() for name in module.__all__}
#: The section on each class, and what that calls an instance.
RETURNED = {
    Jitted: ("`jit` functions", "f"),
    OnDemand: ("Results of `grad` and `vmap`", "f"),
    Distributed: ("Distributed functions", "f"),
    Lowered: ("Lowered functions", "lowered"),
    Report: ("Reports", "report"),
    Summary: ("Plans", "plan"),
    Listing: ("Strategies", "strategy"),
}
#: Members that only lingraph's own modules use.
INTERNAL = {"with_source", "names"}


def documented(name, text=PAGE):
    """The parameters in the first signature of this name, each with whether it has a default."""
    found = re.search(rf"`{re.escape(name)}\(([^`]*)\)`", text)
    assert found, f"docs/api.md has no signature of {name}"
    parts = re.sub(r'"[^"]*"|\([^)]*\)', "", found[1]).split(",")
    return [(word[0], "=" in part) for part in parts if (word := re.search(r"\w+", part))]


def declared(function, variadic=True):
    """The same, from the code."""
    return [
        (x.name, x.default is not x.empty)
        for x in inspect.signature(function).parameters.values()
        if x.name != "self" and (variadic or x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD))
    ]


def constructor(node):
    """DaCe wraps a node's `__init__` in closures that take any arguments."""
    function = node.__init__
    while inner := inspect.getclosurevars(function).nonlocals.get("init"):
        function = inner
    return function


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_is_listed_with_its_parameters(name):
    item = PUBLIC[name]
    if name in lg.library_nodes.__all__:
        assert documented(name) == declared(constructor(item), variadic=False)
    elif inspect.ismodule(item) or (inspect.isclass(item) and "__init__" not in vars(item)):
        assert f"`{name}`" in PAGE
    else:
        assert documented(name) == declared(item)


@pytest.mark.parametrize("kind", RETURNED, ids=lambda kind: kind.__name__)
def test_a_returned_object_is_listed_with_its_members(kind):
    heading, instance = RETURNED[kind]
    section = PAGE.split(f"\n### {heading}\n")[1].split("\n#")[0]
    members = (
        {*dir(kind), *(x.name for x in dataclasses.fields(kind))} if dataclasses.is_dataclass(kind) else vars(kind)
    )
    for name in sorted(name for name in members if not name.startswith("_") and name not in INTERNAL):
        if inspect.isfunction(member := getattr(kind, name, None)):
            assert documented(f"{instance}.{name}", section) == declared(member)
        else:
            assert f"`{instance}.{name}`" in section


def test_no_name_is_listed_that_is_not_public():
    assert set(re.findall(r"`(lg(?:\.\w+)+)", PAGE)) <= PUBLIC.keys()
