"""Tells a generator that gets no seed from one that takes entropy only to replace it."""

import random
from types import FrameType

from lingraph.core.guards.bytecode import path_at
from lingraph.core.guards.instructions import instructions, statements
from lingraph.core.guards.kinds import peek
from lingraph.core.guards.origins import package_in
from lingraph.core.guards.watches import MISSING

_SOURCES = {"SystemRandom.random", "SystemRandom.getrandbits", "SystemRandom.randbytes"}


def takes_entropy(frame: FrameType) -> bool:
    """Whether this call into `random` makes a generator unpredictable."""
    if frame.f_code is random.Random.seed.__code__:
        return frame.f_locals["a"] is None
    if frame.f_code.co_qualname not in _SOURCES:
        return False
    caller = frame
    while caller.f_back and package_in(caller.f_globals) in ("random", "secrets"):
        caller = caller.f_back
    # NumPy makes a copy, and `RandomState(0)`, from a generator with no seed, whose state it then replaces.
    return caller.f_globals.get("__name__") != "numpy.random._pickle" and not _seeds_a_random_state(caller)


def _seeds_a_random_state(frame: FrameType) -> bool:
    """Whether the frame is calling `RandomState` with something that isn't None."""
    code = frame.f_code
    statement = next(x for x in reversed([*statements(code)]) if x[0].offset <= frame.f_lasti)
    before = [x for x in statement if x.offset <= frame.f_lasti + 4]  # Python 3.11 may be at the PRECALL
    call = next((x for x in reversed(before) if x.kind == "call"), None)
    names = [x.value for x in before if x.kind in ("attribute", "global", "local")]
    if call is None or call.value == 0 or "RandomState" not in names:
        return False
    run = instructions(code)
    end = run.index(call)
    end -= run[end - 1].kind == "constant" and run[end - 1].value == ("seed",)
    for at in range(end - 1, max(end - 8, -1), -1):
        if run[at].kind in ("local", "global") and (found := path_at(run, at + 1))[1] == end:
            namespace = frame.f_locals if run[at].kind == "local" else frame.f_globals
            return peek(namespace.get(run[at].value, MISSING), found[0]) is not None
    return run[end - 1][:2] != ("constant", None)
