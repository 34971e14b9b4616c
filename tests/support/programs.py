"""Random imperative programs. They compute with small whole numbers, so that any order of summation is exact."""

import linecache
import random

import numpy as np

N = 6
VECTORS, NUMBERS = ("a", "b", "v"), ("s", "t")


def arguments(seed):
    rng = np.random.default_rng(seed)
    return [rng.integers(-3, 4, shape).astype(float) for shape in (N, N, (N, N))]


def program(seed):
    """A function `f(a, b, M)`, which has its text as `source`. An odd seed gives plain loop nests."""
    writer = (Nests if seed % 2 else Writer)(random.Random(seed))
    start = ["s, t = a[0], 1.0", f"v, W = np.zeros({N}), np.eye({N})"]
    body = [*start, *writer.block(0), *writer.block(0), "return " + writer.result()]
    source, name = "\n    ".join(["def f(a, b, M):", *body]) + "\n", f"<program {seed}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    namespace = {"np": np, "__name__": "programs"}
    exec(compile(source, name, "exec"), namespace)
    namespace["f"].source = source
    return namespace["f"]


class Writer:
    def __init__(self, rng):
        self.rng, self.counters, self.loops = rng, [], 0

    def pick(self, *choices):
        choice = self.rng.choice(choices)
        return choice() if callable(choice) else choice

    def index(self):
        if not self.counters or self.rng.random() < 0.15:
            return self.pick("0", "2", "-1", lambda: f"int({self.pick(*NUMBERS)}) % {N}")
        i = self.pick(*self.counters, self.counters[-1], self.counters[-1])
        return self.pick(i, i, i, i, i, i, f"{i} - 1", f"{N - 1} - {i}", f"({i} + 1) % {N}", f"-{i}")

    def element(self):
        matrix = self.pick("M", "W", "M.T")
        return self.pick(f"{self.pick(*VECTORS)}[{self.index()}]", f"{matrix}[{self.index()}, {self.index()}]")

    def view(self):
        matrix = self.pick("M", "W")
        return self.pick(*VECTORS, f"{matrix}[{self.index()}]", f"{matrix}[:, {self.index()}]", "a[::-1]")

    def number(self, depth=0):
        simple = *NUMBERS, self.element, self.element, self.element, "2.0", *(f"float({i})" for i in self.counters)
        if depth > 1 or self.rng.random() < 0.4:
            return self.pick(*simple)
        x, y = self.number(depth + 1), self.number(depth + 1)
        return self.pick(
            f"({x} + {y})",
            f"({x} - {y})",
            f"({x} * {y})",
            f"max({x}, {y})",
            lambda: f"({x} if {self.test(depth + 1)} else {y})",
            lambda: f"{self.view()}.sum()",
        )

    def vector(self):
        x = self.view()
        comprehension = f"np.array([x * {self.number(1)} for x in {x}])"
        return self.pick(f"({x} + {self.view()})", f"({x} * {self.number(1)})", f"({x} - 1)", comprehension)

    def test(self, depth=0):
        simple = f"{self.number(depth + 1)} {self.pick('<', '>', '==', '!=')} {self.pick('0', '1', '3')}"
        if depth or self.rng.random() < 0.6:
            return simple
        return self.pick(f"not {simple}", f"{simple} and {self.test(1)}", f"{simple} or {self.test(1)}")

    def result(self):
        return "a, b, v, W, s + t"

    def simple(self):
        number, vector = self.pick(*NUMBERS), self.pick(*VECTORS)
        return self.pick(
            lambda: f"{number} = {self.number()} % 7",
            lambda: f"{number} += {self.number()} % 3",
            *[lambda: f"{self.element()} = {self.number()} % 7"] * 4,
            lambda: f"{self.element()} -= {self.number()} % 3",
            lambda: f"{self.view()}[:] = {self.vector()} % 5",
            lambda: f"{self.view()}[1:] += {self.view()}[:-1] % 2",
            lambda: f"{vector} = {self.vector()} % 5",
            lambda: f"{vector} -= {self.vector()} % 3",
            lambda: self.pick(f"v = {self.view()}", "a, b = b, a", "s, t = t, s", "W = W.T.copy()"),
        )

    def block(self, depth):
        return [line for _ in range(self.rng.randint(1, 3 - (depth > 0))) for line in self.statement(depth)]

    def statement(self, depth):
        chance = self.rng.random()
        if depth > 2 or chance > 0.75 - 0.2 * depth:
            return [self.simple()]
        if chance < 0.2:
            other = ["else:", *indented(self.block(depth + 1))] if self.rng.random() < 0.4 else []
            return [f"if {self.test()}:", *indented([*self.block(depth + 1), *self.exit()]), *other]
        return self.loop(depth)

    def exit(self):
        ways = ["break", "continue"] * 2 * bool(self.loops) + ["return " + self.result()]
        return [self.pick(*ways, "raise KeyError('why')")] if self.rng.random() < 0.4 else []

    def loop(self, depth):
        i, outer = "ijk"[depth], self.counters[-1] if self.counters else "4"
        ranges = N, N, N, f"1, {N}", f"{N - 1}, -1, -1", f"0, {N}, 2", outer, f"{outer} + 1, {N}", f"int(s) % {N}"
        head = self.pick(
            *[[f"for {i} in range({bounds}):"] for bounds in ranges],
            [f"for {i} in reversed(range({N})):"],
            [f"for {i}, t in enumerate({self.view()}):"],
            [f"for {i}, (v, s) in enumerate(zip(M, {self.view()})):"],
            [f"{i} = -1", f"while {i} < {N - 1} and {self.test(1)}:", f"    {i} += 1"],
        )
        self.counters.append(i)
        self.loops += 1
        body, logs = self.block(depth + 1), head[0].endswith(f"({N}):") and not depth
        self.counters.pop()
        self.loops -= 1
        if logs and not any(word in line for line in body for word in ("break", "continue", "return")):
            return ["log = []", *head, *indented([*body, f"log.append({self.vector()} % 5)"]), "W = np.array(log)"]
        return [*head, *indented(body)]


class Nests(Writer):
    """Writes mostly loops whose trips are independent, or nearly so."""

    def index(self):
        return self.pick(*self.counters * 4, super().index)

    def exit(self):
        return ["continue"] * (self.rng.random() < 0.2 and bool(self.loops))

    def number(self, depth=0):
        return self.pick(self.element, lambda: f"({self.element()} - {Writer.number(self, 1)})")

    def simple(self):
        row = self.pick(f"W[{self.index()}]", f"W[:, {self.index()}]")
        return self.pick(
            *[lambda: f"{self.element()} {self.pick('=', '+=')} {self.number()} % 5"] * 3,
            lambda: f"W[{self.index()}, {self.index()}] = {self.number()}",
            lambda: f"{row} {self.pick('=', '-=')} {self.vector()} % 5",
            lambda: f"s {self.pick('=', '+=')} {self.view()}.sum() % 3",
        )

    def loop(self, depth):
        i = "ijk"[depth]
        bounds = self.pick(N, N, f"1, {N}", f"1, {N - 1}", f"{N - 1}, 0, -1", f"0, {N}, 2", *self.counters[-1:])
        self.counters.append(i)
        self.loops += 1
        body = self.block(depth + 1)
        self.counters.pop()
        self.loops -= 1
        return [f"for {i} in range({bounds}):", *indented(body)]


def indented(lines):
    return ["    " + line for line in lines]
