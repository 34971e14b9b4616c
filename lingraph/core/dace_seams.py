"""Everything that depends on how DaCe works inside, and not on what it documents."""

from __future__ import annotations

import json
import os
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import dace
from dace.frontend.python.cached_program import DaceProgramCache
from dace.frontend.python.parser import DaceProgram, _get_locals_and_globals
from dace.sdfg import infer_types
from dace.sdfg.utils import get_view_edge
from dace.sdfg.validation import InvalidSDFGError

from lingraph.core.errors import GraphError
from lingraph.core.guards.search import Search

_lock = threading.RLock()
#: More threads than any map asks for.
_MARKED = 1_000_000
_DEFAULT_STREAM = r"(\bcuda(?:Launch\w+|\w+Async|StreamSynchronize)\([^;]*?|__dace_current_stream = )nullptr(?=\)+;|;)"
#: How many bytes of arrays that DaCe would move to global memory a thread may keep in its own.
_MOST_PRIVATE_BYTES = 16 << 10


def _renew_lock() -> None:
    global _lock  # noqa: PLW0603 - its holder may be a thread that the child doesn't have
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


@contextmanager
def editing(sdfg: dace.SDFG) -> Iterator[None]:
    """For work on a private copy of a graph: one thread at a time, no history, no progress bars and no files.

    DaCe saves a graph that fails validation into the working directory, through its `save`.
    """
    graphs = list(sdfg.all_sdfgs_recursive())
    with _lock, dace.config.set_temporary("store_history", value=False), _quiet():
        for graph in graphs:
            graph.save = _save_nothing
        try:
            yield
        except InvalidSDFGError as error:
            error.path = None
            raise GraphError(str(error)) from error
        finally:
            for graph in (*graphs, *sdfg.all_sdfgs_recursive()):
                vars(graph).pop("save", None)


def _quiet() -> Any:
    return dace.config.set_temporary("progress", value=False)


def _save_nothing(*args: Any, **kwargs: Any) -> None:
    pass


def parsed(program: DaceProgram, arguments: Mapping[str, Any]) -> tuple[dace.SDFG, dict[str, Any]]:
    """A program's graph with the globals as they are now, and the global arrays that the graph takes.

    A program keeps a copy of its globals and of its earlier graphs, and so does each that it calls. This parses
    without them, and then puts them back.
    """
    with _lock, _quiet(), ExitStack() as undo:
        for each in (x for x in Search(program, {}, contents=False).objects.values() if isinstance(x, DaceProgram)):
            undo.callback(vars(each).update, dict(vars(each)))
            each.global_vars, each._cache = _get_locals_and_globals(each.f), DaceProgramCache(each._eval_closure)
            each.closure_array_keys, each.closure_constant_keys = set(), set()
        sdfg = program.to_sdfg(**arguments)
        return sdfg, {name: array for name, array in program.__sdfg_closure__().items() if name in sdfg.arrays}


def generate(sdfg: dace.SDFG, thresholds: Sequence[tuple[dace.nodes.Map, str]]) -> list[Any]:
    """The code objects of a validated graph, the host's first. Lowers it in place, so its `arglist` is the code's.

    Each map in `thresholds` starts threads only if its C++ condition holds.
    """
    from dace.codegen import codegen  # noqa: PLC0415 - a cached program needs none of it

    with editing(sdfg), ExitStack() as changes:
        # All goes on one stream, in order, and DaCe waits for none of it.
        for name, value in (("backend", "cuda"), ("max_concurrent_streams", -1)):
            changes.enter_context(dace.config.set_temporary("compiler", "cuda", name, value=value))
        _place_kernel_temporaries(sdfg)
        for number, (map_, _) in enumerate(thresholds):  # DaCe has no `if` clause, so this one holds its place
            map_.omp_num_threads = _MARKED + number
        codes = [code for code in codegen.generate_code(sdfg, validate=False) if code.linkable]
    codes[0].code = re.sub(
        r"(#pragma omp parallel.*) num_threads\((\d+)\)(.*)", lambda x: _with_condition(x, thresholds), codes[0].code
    )
    # Only DaCe's own build writes that header.
    codes[0].code = codes[0].code.replace(
        '#include "../../include/hash.h"', f'#define __HASH_{sdfg.name} "{sdfg.name}"', 1
    )
    for code in codes if len(codes) > 1 else ():
        # DaCe says it twice of some pointers that kernels only read.
        code.code = re.sub(r"\bconst (?=const [\w:]+ ?\*)", "", code.code)
        code.code = re.sub(r"void __dace_runkernel_.*", _passing_complex_numbers, code.code)
        # It knows only device 0 and the default stream.
        code.code = code.code.replace("const int __dace_device = 0;", "const int __dace_device = lg::cuda::device();")
        code.code = re.sub(_DEFAULT_STREAM, r"\1lg::cuda::stream()", code.code)
    return codes


def standalone(code: str, sdfg: dace.SDFG) -> str:
    """The host's code of a graph without its includes, state and entry points, for an exported function.

    Its main function is called `run`, its state is a `State`, and it gets memory and threads from that state's call.
    """
    if any(
        x.as_string.strip()
        for graph in sdfg.all_sdfgs_recursive()
        for x in (*graph.init_code.values(), *graph.exit_code.values())
    ):
        raise GraphError(f"{sdfg.name} has code that runs as it starts or ends, and exported code has no such time")
    code = code[: code.index(f"DACE_EXPORTED void __program_{sdfg.name}(")]
    team = "num_threads(__state->lingraph.team())"
    for pattern, replacement in {
        rf"(?s)struct {sdfg.name}_state_t {{.*?}};": "",
        r"(?m)^(#include .*|#define __HASH_.*|/\* DaCe AUTO.*| */{19})\n": "",
        rf"\b{sdfg.name}_state_t\b": "State",
        rf"void __program_{sdfg.name}_internal\b": "__attribute__((noinline)) void run",
        r"dace::aligned_new_array(<.*?>\(.*), \d+\);": r"__state->lingraph.take\1);",
        r"dace::aligned_delete_array\((\w+), \d+\)": r"__state->lingraph.arena().give_back(\1)",
        r" num_threads\(\d+\)": "",
        r"(?m)^( *)(#pragma omp parallel.*)": rf"#if LINGRAPH_THREADS > 1\n\1\2 {team}\n#endif",
        r"\n\s*\n(\s*\n)+|\n\s*\n(?=\s*})|(?<={)\n\s*\n": "\n",
    }.items():
        code = re.sub(pattern, replacement, code)
    return code.strip()


def _with_condition(pragma: re.Match[str], thresholds: Sequence[tuple[dace.nodes.Map, str]]) -> str:
    if int(pragma[2]) < _MARKED:
        return pragma[0]
    condition = thresholds[int(pragma[2]) - _MARKED][1]
    return "" if condition == "false" and "parallel for" in pragma[1] else f"{pragma[1]} if({condition}){pragma[3]}"


def _place_kernel_temporaries(sdfg: dace.SDFG) -> None:
    """Runs the code generator's MoveArrayOutOfKernel ahead of it, and leaves it nothing to move.

    Its own run would interleave the threads' copies of an array, under tasklets that have their strides written in.
    It would move any array of over 16 elements, where local memory is faster.
    It would also put a small array that several kernels share on the host's stack, unless the host uses it too.
    """
    maps = (node for node, _ in sdfg.all_nodes_recursive() if isinstance(node, dace.nodes.MapEntry))
    if not any(node.schedule in dace.dtypes.GPU_KERNEL_SCHEDULES for node in maps):
        return
    from dace.transformation.passes import move_array_out_of_kernel  # noqa: PLC0415 - slow to import

    infer_types.infer_connector_types(sdfg)
    infer_types.set_default_schedule_and_storage_types(sdfg, None)
    room: dict[Any, int] = defaultdict(lambda: _MOST_PRIVATE_BYTES)
    for name, array, owner, kernels in move_array_out_of_kernel.move_candidates(sdfg, register_limit=0):
        if len(kernels) > 1:
            array.storage = dace.StorageType.GPU_Global
            first, state = owner.start_block, owner.add_state("host_use", is_start_block=True)
            state.add_nedge(state.add_tasklet("nothing", {}, {}, ""), state.add_access(name), dace.Memlet())
            owner.add_edge(state, first, dace.InterstateEdge())
        elif (edges := _pointers_to(name, owner)) and array.total_size * array.dtype.bytes <= room[kernels[0]]:
            room[kernels[0]] -= array.total_size * array.dtype.bytes
            array.shape = (1,) * len(array.shape)  # which the pass goes by, whereas allocation goes by `total_size`
            for edge in edges:
                edge.data.allow_oob = True
    mover = move_array_out_of_kernel.MoveArrayOutOfKernel()
    mover.layout, mover.raise_on_unsupported = "contiguous", False
    mover.apply_pass(sdfg, {})


def _pointers_to(name: str, sdfg: dace.SDFG) -> list[Any]:
    """The edges of a thread's array of fixed size, if all lead to C++ tasklets and views, which ignore its shape."""
    array = sdfg.arrays[name]
    edges = [e for state in sdfg.states() for x in state.data_nodes() if x.data == name for e in state.all_edges(x)]
    are_pointers = all(
        "views" in (edge.src_conn, edge.dst_conn)
        or any(getattr(end, "language", None) == dace.Language.CPP for end in (edge.src, edge.dst))
        for edge in edges
    )
    is_private = array.storage == dace.StorageType.Register and not dace.symbolic.issymbolic(array.total_size)
    return edges if is_private and are_pointers else []


def _passing_complex_numbers(launcher: re.Match[str]) -> str:
    return re.sub(r"dace::complex128(?= \w)", "lg::cuda::ByValue", launcher[0])


def narrow_gpu_views(sdfg: dace.SDFG) -> None:
    """Narrows the memlets of GPU views to one element, or DaCe would take them for copies and make kernels."""
    for node, state in sdfg.all_nodes_recursive():
        array = node.desc(state) if isinstance(node, dace.nodes.AccessNode) else None
        if isinstance(array, dace.data.View) and array.storage == dace.StorageType.GPU_Global:
            edge = get_view_edge(state, node)
            if isinstance(edge.src, dace.nodes.AccessNode) and isinstance(edge.dst, dace.nodes.AccessNode):
                base, ends = edge.src if edge.dst is node else edge.dst, edge.data
                given = ends.subset if ends.data == base.data else ends.other_subset
                corner = [start for start, _, _ in given.ndrange()] if given else [0] * len(base.desc(state).shape)
                subsets = (dace.subsets.Range([(i, i, 1) for i in at]) for at in (corner, [0] * len(array.shape)))
                edge.data = dace.Memlet(
                    data=base.data, subset=next(subsets), other_subset=next(subsets), allow_oob=True
                )
                edge.data.try_initialize(state.sdfg, state, edge)


# What differs between two builds of the same graph.
_INCIDENTAL = ("guid", "hash", "debuginfo", "orig_sdfg", "transformation_hist")


def content(sdfg: dace.SDFG, adjust: Callable[[dict[str, Any]], None]) -> str:
    """Text that is the same only for graphs that generate the same code.

    `adjust` may edit the saved attributes of each of lingraph's nodes first.
    `SDFG.hash_sdfg` won't do: it drops every entry called "name", even an array of that name.
    """

    def essential(item: Any) -> Any:
        if isinstance(item, list | tuple):
            return [essential(part) for part in item]
        if not isinstance(item, dict):
            return item
        kept = {key: essential(value) for key, value in item.items()}
        if isinstance(item.get("type"), str) and "attributes" in item:
            kept.pop("source_files", None)
            for key in _INCIDENTAL:
                kept["attributes"].pop(key, None)
            if "version" in kept["attributes"]:  # which only lingraph's nodes have
                adjust(kept["attributes"])
        return kept

    with _lock:
        return json.dumps(essential(sdfg.to_json()), default=dace.serialize.to_json, sort_keys=True)


def settings() -> str:
    """Text that changes with DaCe's version and configuration."""
    with _lock:
        variables = {name: value for name, value in os.environ.items() if name.startswith("DACE_")}
        return json.dumps([dace.__version__, dace.Config().nondefaults(), variables], default=str, sort_keys=True)


def environment_setting(environment: Any, name: str) -> list[str]:
    """A setting of a DaCe environment, which may be a list or a function that returns one."""
    setting = getattr(environment, name)
    return list(setting() if callable(setting) else setting)
