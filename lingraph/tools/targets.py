"""What `profile` and `tune` work on: a graph as it will run, and its arguments."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import dace

from lingraph.core.arguments import as_graph, check_choice, checked_sizes
from lingraph.frontend.jit import Jitted
from lingraph.frontend.on_demand import OnDemand, as_jitted
from lingraph.runtime.binding import Signature
from lingraph.tools.sample_inputs import example_arguments
from lingraph.transforms.options import TARGETS, Options
from lingraph.transforms.sdfg.expand import planned


class ProfileTarget(NamedTuple):
    """A graph that is to be profiled or tuned, with the arguments to run it on."""

    #: Optimised and planned, with a state for each node wherever it could be lifted.
    sdfg: dace.SDFG
    target: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    sizes: dict[str, int]


def profile_target(program: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any], target: str | None) -> ProfileTarget:
    """A graph takes its arguments, or only the sizes of its symbols, and then gets sample inputs."""
    check_choice("target", target, (None, *TARGETS))
    if isinstance(program, Jitted | OnDemand):
        source = as_jitted(program).source
        retargeted = Jitted(source._replace(options=source.options.replace(target=target or source.options.target)))
        lowered = retargeted.lower(*args, **kwargs)
        return ProfileTarget(
            lowered.to_sdfg(), lowered.options.target, (*lowered.call.leaves, *lowered.trace.constants), {}, {}
        )
    sdfg, target = as_graph(program), target or "cpu"
    if not args and not kwargs.keys() & sdfg.arrays.keys():
        kwargs = example_arguments(sdfg, checked_sizes(kwargs, sdfg), target == "cuda")
    values = Signature(sdfg, target).bind(args, kwargs, []).values
    sizes = {name: int(values[name]) for name in sdfg.free_symbols & values.keys() if values[name].dtype.kind in "iu"}
    return ProfileTarget(planned(sdfg, Options(target, hints=sizes), always=True), target, args, dict(kwargs), sizes)
