"""The texts of an export: its header, source, test, CMake file and licences."""

from __future__ import annotations

import functools
import importlib.metadata
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from string import Template

import dace
import numpy as np

from lingraph.core.sizes import Size, canonical, is_fixed, show
from lingraph.library_nodes.common import cpp
from lingraph.standalone import c
from lingraph.standalone.interface import Interface, Port
from lingraph.standalone.program import NATIVE, Code
from lingraph.standalone.workspace import ASSUMED

#: Every file that an export may overwrite has this in its first line.
MARK = "exported by lingraph"
#: They only make it faster.
FLAGS = "-fopenmp-simd", "-fno-math-errno", "-fno-trapping-math", "-fno-exceptions", "-w"
NEEDS_LAPACK = "This function needs LAPACK: define LINGRAPH_LAPACK, and link LAPACK and BLAS"
ROLES = {"argument": "read", "updated": "read and written", "result": "written"}


@dataclass
class Files:
    """Writes the texts for one function. `title` is the user's own name for it."""

    name: str
    title: str
    interface: Interface
    code: Code
    threads: int

    def all(self, expected: Mapping[str, np.ndarray]) -> dict[str, str]:
        """The texts by their files' names. `expected` has what the example call leaves in the arrays that it writes."""
        switches = {"openmp": self.threads > 1, "lapack": self.code.needs_lapack}
        target = self._filled(
            "target.cmake", flags=" ".join(FLAGS), **{x: "ON" if on else "OFF" for x, on in switches.items()}
        )
        return {
            f"{self.name}.h": self._header(),
            f"{self.name}.cpp": self._source(),
            f"{self.name}_test.c": self._test(expected),
            f"{self.name}_target.cmake": target,
            f"{self.name}_licences.txt": self._licences(),
        }

    def project(self) -> str:
        """A CMakeLists.txt for the folder."""
        return self._filled("project.cmake")

    @property
    def _banner(self) -> str:
        return f"{c.comment(self.title)}, {MARK}. Changes to this file are lost when it is exported again."

    def _filled(self, template: str, **parts: object) -> str:
        shared = {"name": self.name, "NAME": self.name.upper(), "banner": self._banner, "threads": self.threads}
        return Template((NATIVE / f"{template}.in").read_text()).substitute(shared | parts)

    @functools.cached_property
    def _names(self) -> dict[str, str]:
        """The C name of each port, by its name in the graph."""
        ports, own = self.interface.ports, [self.name + x for x in ("", "_cause", "_node", "_workspace_bytes")]
        names = c.names([x.label for x in ports], ["workspace", "workspace_bytes", *own])
        return dict(zip((x.name for x in ports), names, strict=True))

    @functools.cached_property
    def _sizes(self) -> list[Port]:
        return [x for x in self.interface.ports if x.role == "size"]

    @functools.cached_property
    def _bytes(self) -> Size:
        return self.threads * (self.code.temporaries + self.code.scratch)

    def _renamed(self, size: Size) -> Size:
        symbols = getattr(size, "free_symbols", ())
        return size.xreplace({x: canonical(dace.symbol(self._names[x.name])) for x in symbols}) if symbols else size

    def _declared(self, port: Port) -> str:
        if port.role == "size":
            return f"int64_t {self._names[port.name]}"
        return f"{'const ' * (port.role == 'argument')}{c.element(port.dtype)}* {self._names[port.name]}"

    def _parameters(self) -> str:
        memory = ["void* workspace", "size_t workspace_bytes"] if self._bytes else []
        return ", ".join([*map(self._declared, self.interface.ports), *memory]) or "void"

    def _size_function(self) -> str:
        return f"size_t {self.name}_workspace_bytes({', '.join(map(self._declared, self._sizes))})"

    def _needed(self, sizes: Iterable[str] = ()) -> str:
        """The C expression for the workspace's size, at these sizes or else at the function's parameters."""
        if is_fixed(self._bytes):
            return f"{self.name.upper()}_WORKSPACE_BYTES"
        return f"{self.name}_workspace_bytes({', '.join(sizes or (self._names[x.name] for x in self._sizes))})"

    def _header(self) -> str:
        rows = {self._names[x.name]: self._described(x) for x in self.interface.ports}
        if self._bytes:
            rows["workspace"] = "memory for temporaries, with any alignment and contents"
            rows["workspace_bytes"] = f"its size. {self._needed()} is enough"
        width = max(map(len, rows), default=0)
        table = [f" *   {name:{width}}  {text}" for name, text in rows.items()]
        table += (f" * The sizes must have {c.condition(self._renamed(x))}." for x in self._limits())
        if self.interface.fixed:
            table += [
                " *",
                f" * These keep their values from the example: {c.comment(', '.join(self.interface.fixed))}.",
            ]
        return self._filled(
            "header.h",
            libraries=f"\n * {NEEDS_LAPACK}." if self.code.needs_lapack else "",
            own_workspace=", each with its own workspace" if self._bytes else "",
            workspace=self._workspace_declaration() if self._bytes else "",
            table="\n".join(table),
            parameters=self._parameters(),
        )

    def _workspace_declaration(self) -> str:
        comment = "The size of the workspace."
        if self.code.is_guess:
            comment += f" It allows {ASSUMED} trips or items where data decides how many. Pass more for more."
        if is_fixed(self._bytes):
            return f"\n/* {comment} */\n#define {self._needed()} ((size_t){self._bytes})\n"
        return f"\n/* {comment} */\n{self._size_function()};\n"

    def _limits(self) -> list[Size]:
        return [x for x in self.interface.conditions if not (is_fixed(x) or x.is_Symbol)]

    def _described(self, port: Port) -> str:
        if port.role == "size":
            return "a size"
        shape = f" of shape {show(c.formula(self._renamed(x)) for x in port.shape)}" if port.shape else ""
        return f"{ROLES[port.role]}: {port.dtype}{shape}"

    def _source(self) -> str:
        interface, code, sizes = self.interface, self.code, [self._names[x.name] for x in self._sizes]
        valid = [f"{x} >= 0 && {x} <= INT32_MAX" for x in sizes]
        valid += (f"{cpp.size(self._renamed(x))} >= 0" for x in self._limits())
        checks = [f"if (!({' && '.join(valid)})) return lg::status_for(1, lg::Cause::invalid);"] if valid else []
        if self._bytes and self.threads > 1:  # a thread can't leave a parallel region when its memory runs out
            checks += [
                f"if (!workspace || workspace_bytes < {self._needed()}) return lg::status_for(0, lg::Cause::memory);"
            ]
        counted = f"\n{self._size_function()} {{\n  return {cpp.size(self._renamed(self._bytes))};\n}}\n"
        # A graph may give more than the function does, such as the outcome of its checks.
        unused = [name for name in code.parameters if name not in self._names and name not in interface.constants]
        return self._filled(
            "source.cpp",
            needs_lapack=f'#ifndef LINGRAPH_LAPACK\n#error "{NEEDS_LAPACK}"\n#endif\n' if code.needs_lapack else "",
            finds_call=int(code.scratch != 0 or self.threads > 1),
            kernels=code.kernels,
            program=code.steps,
            constants="".join(
                c.definition(x, interface.example[x], "alignas(16) const") + "\n\n"
                for x in interface.constants
                if x in code.parameters
            ),
            nodes="\n".join(f"    {name}," for name in code.nodes),
            workspace="" if is_fixed(self._bytes) else counted,
            parameters=self._parameters(),
            checks="".join(f"  {line}\n" for line in checks),
            policy=interface.options.on_failure,
            memory="workspace, workspace ? workspace_bytes : 0" if self._bytes else "nullptr, 0",
            locals="".join(f"  {(x := code.parameters[y]).dtype.ctype} lg{y}[{x.total_size}];\n" for y in unused),
            arguments=", ".join(["&lg_state", *self._passed(unused)]),
        )

    def _passed(self, unused: list[str]) -> Iterator[str]:
        """What the graph's code gets for each of its parameters. It doesn't mark those that it only reads."""
        for name, array in self.code.parameters.items():
            own = f"lg{name}" if name in unused else self._names.get(name, f"steps::{name}")
            is_size = any(x.name == name for x in self._sizes)
            pointer = f"({array.dtype.ctype}*){own}"
            yield own if is_size else f"*{pointer}" if isinstance(array, dace.data.Scalar) else pointer

    def _test(self, expected: Mapping[str, np.ndarray]) -> str:
        example, arrays, comparisons = self.interface.example, [], []
        for port in (x for x in self.interface.ports if x.role != "size"):
            name = f"lg_got_{self._names[port.name]}"
            if port.role == "result":
                arrays += [f"static {c.element(port.dtype)} {name}[{max(c.numbers(expected[port.name]).size, 1)}];"]
            else:
                arrays += [c.definition(name, example[port.name], "static")]
            if port.role != "argument":
                arrays += [c.definition(other := name.replace("got", "expected", 1), right := expected[port.name])]
                tolerance = np.finfo(port.dtype).eps ** 0.5 if port.dtype.kind in "fc" else 0
                comparisons += [f"  LG_COMPARE({name}, {other}, {c.numbers(right).size}, {tolerance:.1e});"]
        sizes = [str(example[x.name]) for x in self._sizes]
        arguments = [*(f"lg_got_{self._names[x.name]}" for x in self.interface.ports if x.role != "size"), *sizes]
        if self._bytes:
            arrays += [
                f"const size_t lg_bytes = {self._needed(sizes)};",
                "void* const lg_workspace = malloc(lg_bytes);",
            ]
            arguments += ["lg_workspace", "lg_bytes"]
            comparisons += ["  free(lg_workspace);"]
        text = textwrap.indent("\n".join(arrays), "  ")
        return self._filled("test.c", arrays=text, arguments=", ".join(arguments), comparisons="\n".join(comparisons))

    def _licences(self) -> str:
        theirs = importlib.metadata.distribution("dace").read_text("licenses/LICENSE")
        return (
            f"{self._banner}\n\nThe source holds code of lingraph and of DaCe, under these licences.\n\n"
            f"======== lingraph ========\n\n{Path(__file__).with_name('LICENSE').read_text()}\n"
            f"======== DaCe ========\n\n{theirs}"
        )
