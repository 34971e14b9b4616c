"""A streaming histogram: a reader deals values to P streams, P nested graphs count them, and a Reduce merges."""

import dace
import numpy as np

import lingraph as lg
from lingraph.library_nodes import Reduce

N, P = dace.symbol("N", dace.int64), dace.symbol("P", dace.int64)
BINS = 256


def add_lanes(sdfg: dace.SDFG, transient: bool) -> None:
    sdfg.add_stream("lanes", dace.uint8, shape=(P,), transient=transient)
    sdfg.add_array("counts", (P, BINS), dace.int64, transient=transient)


def counter() -> dace.SDFG:
    """Empties stream p into row p of the counts."""
    sdfg = dace.SDFG("counter")
    sdfg.add_symbol("p", dace.int64)
    add_lanes(sdfg, transient=False)
    clear = sdfg.add_state("clear")
    clear.add_mapped_tasklet(
        "zero", {"i": f"0:{BINS}"}, {}, "c = 0", {"c": dace.Memlet("counts[p, i]")}, external_edges=True
    )

    share = dace.sdfg.state.LoopRegion("share", "i < N", "i", "i = p", "i = i + P")
    sdfg.add_symbol("N", dace.int64)
    sdfg.add_node(share)
    sdfg.add_edge(clear, share, dace.InterstateEdge())
    state = share.add_state("count")
    count = state.add_tasklet("count", {"value": None, "seen": None}, {"row"}, "row[value] = seen[value] + 1")
    state.add_edge(state.add_read("lanes"), None, count, "value", dace.Memlet("lanes[p]"))
    state.add_edge(state.add_read("counts"), None, count, "seen", dace.Memlet(f"counts[p, 0:{BINS}]"))
    state.add_edge(count, "row", state.add_write("counts"), None, dace.Memlet(f"counts[p, 0:{BINS}]"))
    return sdfg


def histogram() -> dace.SDFG:
    sdfg = dace.SDFG("histogram")
    sdfg.add_array("values", (N,), dace.uint8)
    sdfg.add_array("total", (BINS,), dace.int64)
    add_lanes(sdfg, transient=True)

    read = sdfg.add_state("read")
    source, target = {"v": dace.Memlet("values[i]")}, {"out": dace.Memlet("lanes[i % P]")}
    read.add_mapped_tasklet(
        "deal", {"i": "0:N"}, source, "out = v", target, dace.ScheduleType.Sequential, external_edges=True
    )

    state = sdfg.add_state_after(read, "count")
    enter, leave = state.add_map("counters", {"p": "0:P"}, dace.ScheduleType.Sequential, unroll=True)
    nested, counts = state.add_nested_sdfg(counter(), {"lanes"}, {"counts"}), state.add_access("counts")
    state.add_memlet_path(
        state.add_read("lanes"), enter, nested, dst_conn="lanes", memlet=dace.Memlet("lanes[p]", dynamic=True)
    )
    state.add_memlet_path(nested, leave, counts, src_conn="counts", memlet=dace.Memlet(f"counts[p, 0:{BINS}]"))

    merge = Reduce("merge", "lambda a, b: a + b", axes=[0], identity=0)
    state.add_edge(counts, None, merge, "_in", dace.Memlet("counts"))
    state.add_edge(merge, "_out", state.add_write("total"), None, dace.Memlet("total"))
    return sdfg


if __name__ == "__main__":
    values, total = np.random.default_rng(0).binomial(255, 0.4, 100_003).astype(np.uint8), np.zeros(BINS, np.int64)
    expected = np.bincount(values, minlength=BINS)

    any_width = lg.compile(histogram())
    for streams in (1, 3, 8):
        any_width(values=values, total=total, P=streams)
        np.testing.assert_array_equal(total, expected)

    four = histogram()
    four.specialize({"P": 4})
    total[:] = 0
    lg.compile(four)(values=values, total=total)
    np.testing.assert_array_equal(total, expected)
    print(f"{total.sum()} values counted, with P symbolic and with P = 4; the commonest is {total.argmax()}")
