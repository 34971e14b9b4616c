"""The ways in which one node can run, and the time of each."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from lingraph.core.configuration import Configuration
from lingraph.core.matrix_operation import MatrixOperation
from lingraph.core.operation import Operation
from lingraph.core.sizes import symbols_in
from lingraph.core.values import ArrayType, Op
from lingraph.library_nodes.cpu.small import fits_on_tiles, is_small
from lingraph.library_nodes.expansion import CPU_LIBRARIES, GPU_LIBRARIES
from lingraph.library_nodes.lowering.chain import chain_of
from lingraph.transforms.options import Options
from lingraph.transforms.planner import profile as profiles
from lingraph.transforms.planner import timing
from lingraph.transforms.planner.work import Work, size_class, works

Candidate = tuple[Configuration, float]
#: lingraph's own eigh and svd have no blocks. Past this side they leave the cache, which their curves don't show.
LARGEST_DECOMPOSED = 128
#: Up to this side, tiles are inlined and stay in registers between nodes, which no curve shows either.
ALWAYS_ON_TILES = 6


@dataclass(frozen=True)
class CostModel:
    """Predicts times for one compilation. A node with a size that has no hint is left to decide as it runs."""

    options: Options = field(default_factory=Options)
    profile: profiles.Profile = field(default_factory=profiles.current)
    #: Whether the nodes are inside a parallel loop, where each has one thread and no GPU.
    is_nested: bool = False
    _known: dict[Hashable, list[Candidate]] = field(default_factory=dict)

    @property
    def threads(self) -> int:
        return 1 if self.is_nested else self.profile.machine.threads

    def candidates(self, node: Operation, inputs: Sequence[ArrayType]) -> list[Candidate]:
        """The configurations that the node's pins and implementation allow, each with its seconds."""
        key = node.key(), *inputs, self.is_nested
        if key not in self._known:
            parts, pins = works(node, inputs, self.options.hints), Configuration.of(node.pins)
            configurations = dict.fromkeys(pins.over(c) for c in _configurations(node, inputs, parts, self))
            self._known[key] = [(c, predicted(node, inputs, parts, c, self)) for c in configurations]
        return self._known[key]

    def runs_as(self, node: Op, inputs: Sequence[ArrayType], chosen: Configuration) -> str:
        """A configuration in words.

        If it leaves the choice to the kernels' own rule, this says what that will choose.
        """
        if not isinstance(node, MatrixOperation) or chosen.kernel or chosen.side == "gpu":
            return str(chosen) if any(chosen) else ""
        if not symbols_in(*(size for x in inputs for size in x.shape)) <= self.options.hints.keys():
            return str(chosen)
        work = max(works(node, inputs, self.options.hints), key=lambda work: work.flops)
        kernel = (
            "tiles" if is_small(chain_of(node, *inputs)) else timing.engine_by_rule(work, self.threads, self.is_nested)
        )
        return str(chosen._replace(kernel=kernel))


def winner_key(parts: Sequence[Work], on_gpu: bool) -> str:
    """The key under which the profile stores the tuner's best configuration for this work."""
    return size_class(parts) + " on the GPU" * on_gpu


def kernels_for(node: Operation, inputs: Sequence[ArrayType]) -> list[str]:
    """The kinds of CPU kernel that can run the node, as far as its `implementation` allows."""
    if not isinstance(node, MatrixOperation):
        return [""]
    if node.implementation in CPU_LIBRARIES:
        return ["library"]
    has_library = node.implementation != "pure" and inputs[0].dtype.kind in "fc"
    return ["tiles"] * fits_on_tiles(chain_of(node, *inputs)) + ["blocked"] + ["library"] * has_library


def _configurations(
    node: Operation, inputs: Sequence[ArrayType], parts: list[Work], model: CostModel
) -> list[Configuration]:
    is_for_cpu = node.implementation in CPU_LIBRARIES or "cuda" not in node.backends
    if node.implementation in GPU_LIBRARIES or (model.options.target == "cuda" and not is_for_cpu):
        return [model.profile.winners.get(winner_key(parts, True), Configuration())._replace(side="gpu")]
    kernels = kernels_for(node, inputs)
    symbols = symbols_in(*(size for x in inputs for size in x.shape))
    has_hints = symbols <= model.options.hints.keys()
    is_known = has_hints and not (symbols and model.options.sizes_vary)
    winner = model.profile.winners.get(winner_key(parts, False))
    if winner and winner.kernel in kernels and is_known and not model.is_nested:
        found = [winner]
    else:
        is_guess = not all(timing.knows_the_libraries(work, model.profile) for work in parts)
        if not is_known or model.is_nested:
            kernels = [""] if len(kernels) > 1 else kernels
        elif "tiles" in kernels and all(link.sides_within(ALWAYS_ON_TILES) for link in chain_of(node, *inputs)):
            kernels = ["tiles"]
        elif is_guess and {"blocked", "library"} <= set(kernels):
            kernels = ["tiles"] if is_small(chain_of(node, *inputs)) else [""]
        elif "library" in kernels and any(work.is_iterative and work.side > LARGEST_DECOMPOSED for work in parts):
            kernels = ["library"]
        found = [Configuration(kernel) for kernel in kernels]
    if node.column_major:
        found = [
            c._replace(layout=layout)
            for c in found
            for layout in (["rows"] if c.kernel == "tiles" else ["rows", "columns"])
        ]
    if model.options.target == "auto":
        found = [c._replace(side="cpu") for c in found]
        if model.profile.machine.gpu and has_hints and not (model.is_nested or is_for_cpu):
            found.append(Configuration(side="gpu"))
    return found


def predicted(
    node: Operation, inputs: Sequence[ArrayType], parts: list[Work], chosen: Configuration, model: CostModel
) -> float:
    """The seconds that the node is predicted to take in the `chosen` configuration."""
    if not chosen.kernel and chosen.side != "gpu" and isinstance(node, MatrixOperation):
        # The kernels' own rule mostly finds the best.
        kernels = (Configuration(kernel) for kernel in kernels_for(node, inputs))
        return min(timing.seconds(parts, c, model.profile, model.threads) for c in kernels)
    time = timing.seconds(parts, chosen, model.profile, model.threads)
    turns = chosen.layout == {"library": "rows", "blocked": "columns"}.get(chosen.kernel)
    return time + turns * timing.transposition(parts[0].bytes / 2, model.profile.machine)
