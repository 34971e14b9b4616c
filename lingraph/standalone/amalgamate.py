"""Joins C++ headers, and those that they include, into one text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

#: The macros that are settled for exported code. Lines that they rule out are left out.
DEFINED = {"LINGRAPH_STANDALONE": True, "LINGRAPH_PREBUILT": True}
DEFINED |= dict.fromkeys(["LINGRAPH_DEVICE", "__CUDACC__", "__CUDA_ARCH__", "__HIPCC__"], False)
_CONDITION = re.compile(r"\s*#\s*(if|ifdef|ifndef|elif|else|endif)\b\s*(\w*)")
_INCLUDE = re.compile(r'\s*#\s*include "([^"]+)"')


def amalgamated(headers: Iterable[str], folders: Sequence[Path]) -> str:
    """The headers in order, each once, with its own includes in place. They are looked for in `folders`."""
    seen: set[Path] = set()

    def lines_of(name: str, beside: Path) -> Iterator[str]:
        path = next((x.resolve() for folder in (beside, *folders) if (x := folder / name).is_file()), None)
        if path is None or "cuda" in path.parts[-2] or "external" in path.parts[-6:]:
            return  # only a GPU's compiler would have come to it
        if path not in seen:
            seen.add(path)
            yield f"// -------- {path.parent.name}/{path.name} --------"
            for line in _resolved(path.read_text("utf-8").splitlines()):
                if included := _INCLUDE.match(line):
                    yield from lines_of(included[1], path.parent)
                elif line != "#pragma once":
                    yield line

    text = "\n".join(line for name in headers for line in lines_of(name, folders[0]))
    return re.sub(r"\n{3,}", "\n\n", text)


def _resolved(lines: list[str]) -> Iterator[str]:
    """The lines without what DEFINED rules out. Only `#ifdef` and `#ifndef` are settled; other tests stay."""
    # For each open condition, whether its present branch is kept, or None if that is left to the compiler.
    branches: list[bool | None] = []
    for line in lines:
        found = _CONDITION.match(line)
        word, is_settled = found[1] if found else "", bool(branches) and branches[-1] is not None
        if found and word.startswith("if"):
            is_settled = word != "if" and found[2] in DEFINED
            branches.append(DEFINED[found[2]] == (word == "ifdef") if is_settled else None)
        elif word == "elif" and branches[-1] is False:
            line, branches[-1], is_settled = line.replace("elif", "if", 1), None, False  # noqa: PLW2901
        elif word == "else" and is_settled:
            branches[-1] = not branches[-1]
        elif word == "endif":
            branches.pop()
        if False not in branches and not (word and is_settled):
            yield line
